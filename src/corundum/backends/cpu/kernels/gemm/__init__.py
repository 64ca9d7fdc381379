"""General matrix multiplication: the microkernel, and the blocking and packing round it."""
