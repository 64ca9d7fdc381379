"""Nested containers as a flat table of tensors, which safetensors can hold, and a structure that JSON can hold.

In a structure a scalar stands for itself, and anything else is an object whose one key says what it is:
`{"tensor": name}`, `{"list": [...]}`, `{"tuple": [...]}` or `{"dict": [[key, value], ...]}`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.tensor import Tensor

_RESERVED_NAME = "__metadata__"  # safetensors keeps this one for itself.


def flatten(root: Mapping[Any, Any]) -> tuple[dict[str, Tensor | Array], Any]:
    """The tensors, named by their dotted paths, and the structure, which is None if the names say it all."""
    tensors: dict[str, Tensor | Array] = {}

    def structure(item: Any, path: tuple[Any, ...]) -> Any:
        name = ".".join(map(str, path))
        match item:
            case Tensor() | np.ndarray():
                while name in tensors or name == _RESERVED_NAME:  # The keys 0 and "0", say, give one path.
                    name += "~"
                tensors[name] = item.detach() if isinstance(item, Tensor) else item
                return {"tensor": name}
            case Mapping():
                return {"dict": [[_key(key), structure(value, (*path, key))] for key, value in item.items()]}
            case list() | tuple():
                kind = "list" if isinstance(item, list) else "tuple"
                return {kind: [structure(value, (*path, index)) for index, value in enumerate(item)]}
            case np.bool_() | np.integer() | np.floating():
                return item.item()
            case None | bool() | int() | float() | str():
                return item
        raise TypeError(
            f"save: {name!r} is of type {type(item).__name__}. "
            "A file holds tensors, numbers, strings and None, in dicts, lists and tuples."
        )

    whole = structure(root, ())
    return tensors, None if all(value == {"tensor": key} for key, value in whole["dict"]) else whole


def restore(structure: Any, tensors: Mapping[str, Tensor | Array]) -> Any:
    """Undo `flatten`. A structure that it cannot have made raises ValueError."""
    match structure:
        case {"tensor": str(name)} if name in tensors:
            return tensors[name]
        case {"list": list(items)}:
            return [restore(item, tensors) for item in items]
        case {"tuple": list(items)}:
            return tuple(restore(item, tensors) for item in items)
        case {"dict": list(pairs)} if all(map(_is_pair, pairs)):
            return {key: restore(value, tensors) for key, value in pairs}
        case None | bool() | int() | float() | str():
            return structure
    raise ValueError(f"nothing in the file matches {structure!r:.80}")


def _key(key: Any) -> str | int:
    if not isinstance(key, str | int):
        raise TypeError(f"save: the key {key!r} is of type {type(key).__name__}. Keys are strings or integers.")
    return key


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
