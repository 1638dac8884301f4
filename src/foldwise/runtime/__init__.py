"""What every engine runs on: compiled kernels, vector types and threads."""
