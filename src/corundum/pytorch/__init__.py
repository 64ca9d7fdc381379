"""PyTorch's models, unchanged: a back end for `torch.compile`, and `from_torch`, which imports one as a module."""

from corundum.pytorch.entry import backend, from_torch, shared_threads
from corundum.pytorch.errors import UnsupportedModelError
from corundum.pytorch.fallback import Fallback, FallbackWarning, fallbacks
from corundum.pytorch.module import ImportedModule

__all__ = [
    "Fallback",
    "FallbackWarning",
    "ImportedModule",
    "UnsupportedModelError",
    "backend",
    "fallbacks",
    "from_torch",
    "shared_threads",
]
