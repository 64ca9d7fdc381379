"""The files that `torch.save` writes, read as data: no PyTorch, no unpickling, and nothing in them imported or called.

`formats` finds the pickle and the storages in a file, `pickles` turns that pickle into containers and placeholders,
`allowlist` has the names that it may use, and `materialize` checks the placeholders and makes tensors of them, or the
`values` of the standard library.
"""

from corundum.storage.pytorch.formats import is_pytorch_file, load_pytorch

__all__ = ["is_pytorch_file", "load_pytorch"]
