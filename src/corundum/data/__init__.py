"""Datasets, and the files that they come in."""

from corundum.data.idx import read_idx

__all__ = ["read_idx"]
