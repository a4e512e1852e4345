"""Choosing, building and running kernels for a problem."""
