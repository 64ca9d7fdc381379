"""The methods that the array API lacks, which therefore have PyTorch's names and arguments."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import inf
from typing import TYPE_CHECKING, Any

import ml_dtypes

from corundum.checks import count, require_choice
from corundum.ir.dtypes import is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.primitives.elementwise.arithmetic import Where
from corundum.primitives.operators import normalize_axis
from corundum.tensor.base import TensorBase
from corundum.tensor.quantiles import median_along, median_of_all, quantiles
from corundum.tensor.scattering import REDUCTIONS, counted, scattered

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


class TorchMethods(TensorBase):
    __slots__ = ()

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple["Tensor", ...]:
        """Views along `dim`, of the given lengths, or all of one length but for a shorter last one.

        As in PyTorch, and unlike in NumPy, these are lengths, and neither a count of pieces nor positions.
        """
        x, axis = self._live(), normalize_axis(dim, self.ndim)
        length = x.shape[axis]
        if isinstance(split_size, Sequence):
            sizes = [count("split", "each length", size, least=0) for size in split_size]
            if sum(sizes) != length:
                raise ShapeError(f"split of {x.spec}: {sizes} do not add up to the length of axis {dim}.")
            edges = list(accumulate(sizes, initial=0))
        else:
            size = count("split", "split_size", split_size, least=1 if length else 0)
            edges = [*(part * size for part in range((length + size - 1) // size if length else 1)), length]
        return tuple(x[(*[slice(None)] * axis, slice(*ends))] for ends in pairwise(edges))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Tensor", ...]:
        """`split` into at most `chunks` views, each as long as the axis divided by `chunks`, rounded up."""
        chunks, length = count("chunk", "chunks", chunks), self.shape[normalize_axis(dim, self.ndim)]
        return self.split((length + chunks - 1) // chunks if length else [0] * chunks, dim)

    def nan_to_num(self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> "Tensor":
        """With numbers in place of NaN and the infinities: by default zero, and the dtype's largest and smallest."""
        x = self._live()
        if not is_floating(x.dtype):
            return x._alias()
        out, largest = x, float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
        for found, given, default in ((x == inf, posinf, largest), (x == -inf, neginf, -largest), (x != x, nan, 0)):
            out = Where()(found, x._tensor(default if given is None else given, x.dtype), out)
        return out

    def median(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """The middle element, or the lower of two. Any NaN gives NaN. With `dim`, its `values` and `indices` there."""
        return median_of_all(self._live()) if dim is None else median_along(self._live(), dim, keepdim)

    def quantile(
        self, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
    ) -> "Tensor":
        """The value below which the share `q` of the elements lies, along `dim` or among all. Any NaN gives NaN.

        A vector `q` adds a first axis. Between two elements, `interpolation` is "linear", "lower", "higher", "nearest"
        or "midpoint".
        """
        return quantiles(self._live(), q, dim, keepdim, interpolation)

    def bincount(self, weights: Any = None, minlength: int = 0) -> "Tensor":
        """How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of its `weights`.

        In a compiled function, no shape can depend on data, so `minlength` must be above every element.
        """
        x = self._live()
        return counted(x, None if weights is None else x._tensor(weights), minlength)

    def scatter_reduce(self, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True) -> "Tensor":
        """A copy in which each element of `src` joins the one at its own place, but at `index` along `dim`.

        `reduce` is "sum", "prod", "mean", "amax" or "amin". Without `include_self`, the old value of an element that
        `index` names takes no part.
        """
        require_choice("scatter_reduce", "reduce", reduce, REDUCTIONS)
        x = self._live()
        if (src := x._tensor(src)).dtype != x.dtype:
            raise DTypeError(f"scatter_reduce of {src.spec} into {x.spec}: the dtypes must be the same.")
        return x._anew(scattered(x, dim, x._tensor(index), src, reduce, include_self))

    def scatter_reduce_(self, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True) -> Any:
        """`scatter_reduce` in place."""
        self._live().copy_(self.scatter_reduce(dim, index, src, reduce, include_self=include_self))
        return self
