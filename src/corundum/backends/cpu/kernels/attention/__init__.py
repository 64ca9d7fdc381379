"""Attention and its gradients by blocks, in memory that grows with the sequences' lengths and not with their product."""
