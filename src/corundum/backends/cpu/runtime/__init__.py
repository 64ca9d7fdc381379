"""What runs kernels: threads, memory, and the caches of machine code."""
