"""Reading the state of objects that are written in C, and have no attributes to guard."""

import ctypes
import gc
import io
import os
import sys
from collections.abc import Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from corundum.jit.side_effects import Opaque
from corundum.tensor.tensor import Tensor

DRAW_ADVICE = "Draw from corundum.random, or pass the numbers in as an argument."


def buffer_size(item: Any) -> int | None:
    """In bytes, or None if it is no buffer."""
    try:
        with memoryview(item) as view:
            return view.nbytes
    except (TypeError, ValueError, BufferError):
        return None


def contents(item: Any) -> object:
    """Those of a buffer or of another framework's array, or None if they cannot be read.

    No view is kept, as that would stop the owner from being resized or closed.
    """
    try:
        buffer: Any = np.from_dlpack(item) if hasattr(item, "__dlpack__") else item
        with memoryview(buffer) as view:
            return view.shape, view.format, view.tobytes()
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None


def referent(proxy: Any) -> Any:
    """What a `weakref.proxy` stands for, or None."""
    try:
        return getattr(proxy.__getattribute__, "__self__", None)
    except ReferenceError:
        return None


def sources_of(iterator: Any) -> list[Any]:
    """The iterators and functions that a native iterator, such as `zip` or `map`, gets its items from."""
    held = [part for each in gc.get_referents(iterator) for part in (each if type(each) is tuple else (each,))]
    kinds = (
        Iterator if isinstance(iterator, GeneratorType) else Iterator | FunctionType | MethodType | BuiltinMethodType
    )
    return [each for each in held if issubclass(type(each), kinds)]


def position(iterator: Any) -> object:
    """Something that changes when a native iterator is advanced or a file is read, but not when a file is written."""
    if isinstance(iterator, GeneratorType):
        return iterator.gi_frame and iterator.gi_frame.f_lasti
    if not isinstance(iterator, io.IOBase):
        return _fields(iterator)
    try:
        if isinstance(iterator, io.StringIO | io.BytesIO):
            return len(iterator.getvalue()) - iterator.tell()
        if iterator.readable() and iterator.seekable() and (iterator.writable() or isinstance(iterator, io.FileIO)):
            iterator.flush()
            return os.fstat(iterator.fileno()).st_size - iterator.tell()
        return _fields(iterator) if iterator.readable() else None
    except ValueError:  # It is closed, or has no descriptor.
        return None
    except OSError:  # A text file does not tell while it is being iterated.
        return _fields(iterator)


def _fields(item: Any) -> bytes:
    # No interface tells where an iterator is, but its structure must hold that. The header has the reference count.
    return ctypes.string_at(id(item) + object.__basicsize__, type(item).__basicsize__ - object.__basicsize__)


def cache_table(cache: Any) -> dict[Any, Any]:
    """The dict in which a function under `functools.cache` or `lru_cache` looks up its arguments."""
    return next(each for each in reversed(gc.get_referents(cache)) if type(each) is dict and each is not vars(cache))


def mutable_results(cache: Any) -> list[Any]:
    """Those that such a function has kept, other than arrays and tensors, which are guarded where they are used."""
    table = cache_table(cache)
    results = list(table.values())
    if cache.cache_parameters()["maxsize"] is not None:  # The table's values are then the links of a list.
        others = {*map(id, table), id(table), id(vars(cache)), id(cache.__wrapped__)}
        results = [each for each in gc.get_referents(cache) if id(each) not in others]
    return list(filter(_is_mutable, results))


def _is_mutable(item: Any) -> bool:
    if isinstance(item, tuple):
        return any(map(_is_mutable, item))
    holds_state = isinstance(item, dict | list | set) or hasattr(item, "__dict__") or hasattr(item, "__slots__")
    return holds_state and not isinstance(item, type | Tensor)


def numpy_generator(path: str, item: Any) -> Opaque | None:
    """The state of one of NumPy's generators. Their methods are compiled by Cython, so no hook sees them called."""
    if "numpy.random" not in sys.modules:  # It is slow to import, and until then there is no generator of its kind.
        return None
    name = f"the random state of {path}"
    if isinstance(item, np.random.RandomState):
        return Opaque(name, DRAW_ADVICE, partial(item.get_state, legacy=False), item.set_state)
    if isinstance(item, np.random.SeedSequence):
        return Opaque(name, DRAW_ADVICE, partial(getattr, item, "n_children_spawned"))
    bits = item.bit_generator if isinstance(item, np.random.Generator) else item
    if isinstance(bits, np.random.BitGenerator):
        return Opaque(name, DRAW_ADVICE, partial(getattr, bits, "state"), partial(setattr, bits, "state"))
    return None
