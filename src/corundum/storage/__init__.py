"""Saving and loading tensors, in the safetensors format."""

from corundum.storage.files import load, load_metadata, save

__all__ = ["load", "load_metadata", "save"]
