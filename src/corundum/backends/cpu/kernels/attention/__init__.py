"""Flash attention and its gradients: blocked, in memory that grows only linearly with the sequence length."""
