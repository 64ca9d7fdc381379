"""Internal: which modules are libraries, as opposed to the user's code."""

import sys

# A walk that entered one of these would take minutes, and find their own counters and caches.
_FRAMEWORKS = ("jax", "jaxlib", "keras", "tensorflow", "torch", "torchvision")
_LIBRARIES = frozenset([*sys.stdlib_module_names, "corundum", "numpy", "ml_dtypes", *_FRAMEWORKS]) - {"__main__"}


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library(module: object) -> bool:
    """Whether the module of this name is trusted to keep no state of the user's in its globals and classes."""
    return package_of(module) in _LIBRARIES
