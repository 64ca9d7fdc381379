"""Attention and its gradients by blocks, in memory that grows only linearly with the sequences."""
