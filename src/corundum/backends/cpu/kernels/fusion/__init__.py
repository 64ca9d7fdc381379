"""Fused elementwise operations and reductions, alone or as another kernel's epilogue."""
