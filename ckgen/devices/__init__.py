"""Where kernels run: GPUs, and models of them."""
