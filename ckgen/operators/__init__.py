"""What kernels compute, as GEMM views of tensors."""
