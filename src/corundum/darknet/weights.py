"""The `.weights` file: a header, then bare float32 blocks whose meaning only the cfg tells."""

import struct
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from pathlib import Path

import numpy as np

from corundum import nn
from corundum.darknet.cfg import Section
from corundum.darknet.layers import WeightedLayer, WeightsBlock
from corundum.darknet.plans import LayerSpec
from corundum.ir.dtypes import Array, float32
from corundum.ir.errors import FormatError
from corundum.storage.atomic import write_atomically
from corundum.tensor import asarray, no_grad

_VERSIONS = {"pjreddie": (0, 2, 0), "alexeyab": (0, 2, 5)}
_VERSION = struct.Struct("<3i")
_SHORT_HEADER, _LONG_HEADER = 16, 20
"""With the count of images seen in 32 bits, and in 64."""
_FLOAT = np.dtype("<f4")


def _blocks(layers: Sequence[nn.Module]) -> list[tuple[int, WeightsBlock]]:
    stored = [(index, layer) for index, layer in enumerate(layers) if isinstance(layer, WeightedLayer)]
    return [(index, block) for index, layer in stored for block in layer.blocks()]


class WeightsFile:
    def __init__(self, path: Path) -> None:
        self.path, self._content = path, path.read_bytes()
        if self._content.startswith(b"version https://git-lfs"):
            raise FormatError(f"{path} is a Git LFS pointer. Fetch the weights with `git lfs pull`.")
        if len(self._content) < _SHORT_HEADER:
            raise FormatError(f"{path} is too short: its {len(self._content)} bytes do not hold a header.")
        major, minor, _ = self.version = _VERSION.unpack_from(self._content)
        self.fork = "pjreddie" if self.version == _VERSIONS["pjreddie"] else "alexeyab"
        self._transposed = max(major, minor) > 1000
        self._header = _LONG_HEADER if 10 * major + minor >= 2 and max(major, minor) < 1000 else _SHORT_HEADER

    @property
    def seen(self) -> int:
        return int.from_bytes(self._content[_VERSION.size : self._header], "little")

    def fit(self, sections: Sequence[Section], plans: Sequence[LayerSpec], partial: bool) -> int:
        """How many layers the file holds. That must be all, or with `partial` some whole ones."""
        ends = list(accumulate(plan.floats * _FLOAT.itemsize for plan in plans))
        allowed = {end for end in ends if partial and end} | {ends[-1]}
        size, other = len(self._content), _SHORT_HEADER + _LONG_HEADER - self._header
        if size - self._header not in allowed:
            if size - other not in allowed:
                raise self._misfit(sections, ends)
            warnings.warn(
                f"{self.path}: version {'.'.join(map(str, self.version))} has a header of {self._header} bytes, "
                f"but the file's size fits one of {other}, so it is read that way.",
                stacklevel=3,
            )
            self._header = other
        return bisect_right(ends, size - self._header)

    def _misfit(self, sections: Sequence[Section], ends: Sequence[int]) -> FormatError:
        size = len(self._content) - self._header
        excess = size - ends[-1]
        amount = f"{abs(excess)} bytes" + ("" if excess % 4 else f" ({abs(excess) // 4} floats)")
        index = ends.index(ends[-1]) if excess > 0 else bisect_right(ends, max(size, 0))
        layer = f"layer {index}, the [{sections[index].kind}] of line {sections[index].line}"
        if excess > 0:
            problem = f"too long for {sections[0].file}: {amount} are left after {layer}"
        else:
            problem = f"too short for {sections[0].file}: it lacks {amount}, and ends "
            problem += f"before {layer}. A backbone loads with partial=True" if size in ends else f"within {layer}"
        return FormatError(f"{self.path} is {problem}.")

    def fill(self, layers: Sequence[nn.Module]) -> None:
        floats, damaged = np.frombuffer(self._content, _FLOAT, offset=self._header), []
        for index, (tensor, rows, matrix) in _blocks(layers):
            shape = (len(range(tensor.shape[0])[rows]), *tensor.shape[1:])
            values, floats = floats[: prod(shape)], floats[prod(shape) :]
            if matrix and self._transposed:
                values = values.reshape(-1, shape[0]).T
            if not np.isfinite(values).all():
                damaged.append(index)
            with no_grad():
                given = asarray(values.reshape(shape), dtype=float32)
                if shape == tensor.shape:
                    tensor.copy_(given)
                else:
                    tensor[rows] = given
        if damaged:
            warnings.warn(f"{self.path}: layer {damaged[0]} has weights that are NaN or infinite.", stacklevel=3)


def write_weights(path: Path, layers: Sequence[nn.Module], fork: str, seen: int) -> None:
    def stored(block: WeightsBlock) -> Array:
        return np.ascontiguousarray(np.asarray(block.tensor.detach())[block.rows], _FLOAT)

    header = _VERSION.pack(*_VERSIONS[fork]) + struct.pack("<Q", seen % 2**64)
    write_atomically(path, b"".join([header, *(stored(block).data for _, block in _blocks(layers))]))
