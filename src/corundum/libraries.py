"""Internal: which modules are libraries, as opposed to the user's code."""

import sys
from functools import cache

FRAMEWORKS = frozenset(["jax", "jaxlib", "keras", "tensorflow", "torch", "torchvision"])
"""Their work cannot be traced. A walk that entered one would take minutes, and find its counters and caches."""
NUMERICAL = frozenset(["ml_dtypes", "numpy", "scipy"])
"""Their results depend on their arguments alone, except where they read a file or draw random numbers."""
PROGRESS_BARS = frozenset(["alive_progress", "fastprogress", "progressbar", "rich", "tqdm"])
LOGGERS = frozenset(["_warnings", "logging", "loguru", "structlog", "traceback", "warnings"])
TEST_RUNNERS = frozenset(["_pytest", "pluggy", "pytest"])
"""An `assert` in a test calls into them, and from there a walk would reach every test and all its data."""

_LIBRARIES = frozenset(["corundum"]).union(
    sys.stdlib_module_names, FRAMEWORKS, NUMERICAL, PROGRESS_BARS, LOGGERS, TEST_RUNNERS
)


@cache
def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


@cache  # It is asked of every frame, for each operation that is traced.
def is_library(module: object) -> bool:
    """Whether the module of this name is trusted to keep no state of the user's in its globals and classes."""
    package = package_of(module)
    return (package in _LIBRARIES and package != "__main__") or package.startswith("namedtuple_")  # Its `__new__`.
