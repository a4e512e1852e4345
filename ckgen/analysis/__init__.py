"""What can be told about a kernel without running it."""
