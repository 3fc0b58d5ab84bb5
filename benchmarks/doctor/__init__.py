"""What this installation has, and whether its devices compute the kernels rightly."""
