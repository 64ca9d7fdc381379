"""What was learned from the training data, by which later data becomes a network's inputs."""

import json
import math
import os
import types
from collections.abc import Iterable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

import numpy as np

from corundum.data.decoding import composed
from corundum.data.numpy_files import array_names, read_array
from corundum.data.pixels import Pixels
from corundum.data.tables.columns import Columns
from corundum.ir.dtypes import Array, float32, float64, int64
from corundum.ir.errors import FormatError
from corundum.tensor import Tensor

VERSION = 2
_SINCE_2 = frozenset(("unit", "dates", "identifier", "layout", "span", "background"))
"""The fields that version 1 lacks. Their defaults prepare data as it did."""
UNKNOWN_CHARACTER = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Features:
    """Rows of numbers, each column of which is standardised."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        _require_scales(self.mean, self.std)

    @property
    def shape(self) -> tuple[int]:
        """That of one sample."""
        return (len(self.mean),)

    def encode(self, rows: Array) -> Array:
        """`[count, features]` as float32 inputs. NaN stands for the column's mean."""
        return np.asarray(np.nan_to_num((rows - np.array(self.mean)) / self.std), float32, order="C")

    def read(self, path: str | os.PathLike[str]) -> Array:
        """The inputs for the rows in a .npy file, or in a .npz file of one array."""
        path = Path(path)
        names: list[Any] = array_names(path) if path.suffix.lower() == ".npz" else [None]
        if len(names) != 1:
            raise FormatError(f"{path} holds {len(names)} arrays. Save the inputs alone.")
        rows = np.atleast_2d(read_array(path, names[0]))
        rows = rows.T if self.shape == (1,) == rows.shape[:1] else rows
        if rows.shape[1:] != self.shape or rows.dtype.kind in "SU" or np.isinf(rows).any():
            found = f"{rows.dtype.name}{list(rows.shape)}"
            raise FormatError(f"{path} holds {found}, but the model takes rows of {len(self.mean)} finite numbers.")
        return self.encode(rows)


@dataclass(frozen=True)
class Characters:
    """Text, as windows of `context` positions in `vocabulary`, whose first entry stands for every unknown character."""

    vocabulary: str
    context: int

    def __post_init__(self) -> None:
        if self.context < 1 or len(self.vocabulary) < 2 or list(self.vocabulary[1:]) != sorted(self.vocabulary[1:]):
            raise ValueError("Characters needs a positive context, and a vocabulary that is sorted after its first.")

    @property
    def shape(self) -> tuple[int]:
        """That of one sample."""
        return (self.context,)

    def encode(self, text: str) -> Array:
        """The position of each character in the vocabulary, as int64."""
        return self.positions(code_points(composed(text)))

    def positions(self, points: Array) -> Array:
        """Internal: where the characters with these code points are in the vocabulary."""
        known = code_points(self.vocabulary[1:])
        found = np.searchsorted(known, points).clip(max=len(known) - 1)
        return np.where(known[found] == points, found + 1, 0).astype(int64)

    def decode(self, positions: Iterable[int] | Tensor) -> str:
        """The text that has these positions in the vocabulary."""
        return "".join(self.vocabulary[position] for position in positions)


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "replace"), "<u4")


@dataclass(frozen=True)
class Classes:
    """The target called `name` is a position in `names`."""

    name: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Quantities:
    """The target called `name` is one or more numbers, which a network learns standardised."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        _require_scales(self.mean, self.std)

    def restore(self, outputs: Array | Tensor) -> Array:
        """A network's `[count, outputs]`, in the target's own units."""
        return np.asarray(np.asarray(outputs, float64) * self.std + self.mean)


def _require_scales(mean: tuple[float, ...], std: tuple[float, ...]) -> None:
    if not mean or len(mean) != len(std) or min(std) <= 0:
        raise ValueError("Each mean needs a positive std.")


@dataclass(frozen=True)
class Preprocessing:
    """How raw data becomes a network's inputs, and what its outputs mean. Store it with the model.

    It is learned from the training split, except that a class which only the validation split has still gets an output.
    """

    inputs: Pixels | Columns | Features | Characters
    target: Classes | Quantities

    @property
    def task(self) -> Literal["classification", "regression", "text"]:
        """What a network learns from this data."""
        if isinstance(self.inputs, Characters):
            return "text"
        return "classification" if isinstance(self.target, Classes) else "regression"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return self.inputs.shape

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class, or nothing if the target is a quantity."""
        return self.target.names if isinstance(self.target, Classes) else ()

    @property
    def outputs(self) -> int:
        """How many numbers a network must give for each prediction."""
        return len(self.target.names if isinstance(self.target, Classes) else self.target.mean)

    def normalize(self, inputs: Tensor) -> Tensor:
        """A batch as the network takes it. Images travel as bytes, so that this can fuse into the compiled step."""
        return self.inputs.normalize(inputs) if isinstance(self.inputs, Pixels) else inputs

    def to_json(self) -> str:
        """All of it as text, with a version."""
        return stored_form(self, VERSION)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """What `to_json` stored. Anything else raises a `FormatError`."""
        try:
            fields = {**json.loads(text)}
            if type(version := fields.pop("version", None)) is not int or version < 1:
                raise ValueError(f"{version!r:.40} is not a version")
            if version <= VERSION:
                preprocessing: Self = _build(cls, fields, version)
                return preprocessing
        except (ValueError, TypeError, RecursionError, OverflowError) as error:
            raise FormatError(f"The stored preprocessing is damaged: {str(error).rstrip('.'):.200}.") from None
        raise FormatError(
            f"The stored preprocessing is in version {version}, but this corundum reads up to version {VERSION}. "
            "Upgrade corundum."
        )


def stored_form(preprocessing: Preprocessing, version: int) -> str:
    """As JSON, with the fields that this version has."""

    def known(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in fields if _has_field(version, name)}

    parts = {
        name: {"kind": type(part).__name__.lower(), **asdict(part, dict_factory=known)}
        for name, part in vars(preprocessing).items()
    }
    return json.dumps({"version": version, **parts})


def _has_field(version: int, name: str) -> bool:
    return version > 1 or name not in _SINCE_2


def _build(kind: Any, value: Any, version: int) -> Any:
    """What JSON gave, checked against the annotation `kind` and converted to it."""
    if types.NoneType in get_args(kind):
        return None if value is None else _build(get_args(kind)[0], value, version)
    if isinstance(kind, types.UnionType) and isinstance(value, dict):
        for option in get_args(kind):
            if option.__name__.lower() == value.get("kind"):
                return _build(option, {key: field for key, field in value.items() if key != "kind"}, version)
    elif is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        if {name for name in kind.__dataclass_fields__ if _has_field(version, name)} == value.keys():
            hints = get_type_hints(kind)
            return kind(**{name: _build(hints[name], field, version) for name, field in value.items()})
    elif get_origin(kind) is tuple and isinstance(value, list):
        return tuple(_build(get_args(kind)[0], part, version) for part in value)
    elif kind is float:
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    elif type(value) is kind:
        return value
    raise ValueError(f"{value!r:.60} is no {getattr(kind, '__name__', 'known kind')}")
