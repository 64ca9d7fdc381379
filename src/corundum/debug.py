"""Looking into a step: printing its values, running it eagerly, and finding where a NaN comes from."""

import builtins
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, TextIO

from corundum.compiler.backend import Storage
from corundum.ir.symbolic import fixed
from corundum.jit.printing import Print
from corundum.jit.pytree import flatten, rebuild
from corundum.modes import modes, switched
from corundum.tensor import Tensor
from corundum.tensor.tensor import new_tensor

__all__ = ["detect_nans", "eager", "print"]


def print(*values: Any, sep: str = " ", end: str = "\n", file: TextIO | None = None) -> None:
    """Python's `print`, which in a compiled function prints on every call, with the values that tensors have then.

    Pass tensors alone or in tuples, lists and dicts, and not in an f-string. The lines appear in order when the call
    ends. If it fails, those before the failure still appear.
    """
    leaves: list[Any] = []
    treespec = flatten(values, leaves)
    contents = {position: leaf._live()._data for position, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    leaves = [None if position in contents else fixed(leaf) for position, leaf in enumerate(leaves)]
    positions = list(contents)

    def show(storages: Sequence[Storage]) -> None:
        tensors = {position: new_tensor(storage, None) for position, storage in zip(positions, storages, strict=True)}
        filled = rebuild(treespec, (tensors.get(position, leaf) for position, leaf in enumerate(leaves)))
        builtins.print(*filled, sep=sep, end=end, file=file, flush=True)

    if modes.trace is None:
        show(list(contents.values()))
    else:
        modes.trace.apply(Print(show), list(contents.values()))


def eager(enabled: bool = True) -> AbstractContextManager[None]:
    """In this block and thread, compiled functions run as plain Python. `CORUNDUM_EAGER=1` makes that the default.

    It is a decorator too. Unlike a compiled step, an eager one that fails keeps the writes that it has made.
    """
    return switched("eager", _flag("eager", enabled))


def detect_nans(enabled: bool = True) -> AbstractContextManager[None]:
    """In this block and thread, the first operation or gradient to give a NaN raises a `FloatingPointError`.

    Compiled functions run eagerly meanwhile. `CORUNDUM_DETECT_NANS=1` makes this the default.

    It is a decorator too, and is slow. It does not report infinities. Turn `GradScaler` off meanwhile, because the
    overflows that it expects make NaNs.
    """
    return switched("detects_nans", _flag("detect_nans", enabled))


def _flag(name: str, enabled: bool) -> bool:
    if callable(enabled):
        raise TypeError(f"To decorate a function, write @debug.{name}(), with the parentheses.")
    return bool(enabled)
