"""Internal: `fit`, with its metrics and checkpoints, and loss scaling. Their public names are in `corundum`."""
