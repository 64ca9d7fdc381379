"""Internal: saving tensors as safetensors, and loading those and PyTorch's files."""

from corundum.storage.files import load, load_metadata, save

__all__ = ["load", "load_metadata", "save"]
