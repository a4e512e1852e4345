"""A Composable-Kernel-style tile-program generator."""
