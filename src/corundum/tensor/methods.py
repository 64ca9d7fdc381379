"""The methods of a tensor that are plain compositions of primitives. `ops` hands them on as functions."""

import operator
import sys
from collections.abc import Sequence
from itertools import repeat
from math import prod
from typing import Any, Self

from corundum.ir.dtypes import FLOATS, as_dtype, bool_, compute_dtype, float32, float64, int8, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.symbolic import provably_equal
from corundum.modes import modes
from corundum.primitives.elementwise.arithmetic import Round, Where
from corundum.primitives.elementwise.transcendental import Power, Sqrt
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.operators import Axes, Operators, are_several, normalize_axes, normalize_axis
from corundum.primitives.ordering import CumulativeSum
from corundum.primitives.reductions import ArgExtreme, Product
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose
from corundum.tensor.precision import is_converted
from corundum.tensor.torch_hints import calls_attribute
from corundum.tensor.views import Reshaped, Transposed, ViewOp
from corundum.torch_names import advice

_MATMUL = MatMul()


class Methods(Operators):
    __slots__ = ()

    def _alias(self) -> Self:
        """Another tensor, and no view, with the same contents and the same way back for gradients."""
        raise AssertionError("a subclass makes tensors")

    def _anew(self, result: Self) -> Self:
        """`result`, in a tensor that is not this very one."""
        return self._alias() if result is self else result

    def _viewed(self, view: Any, op: ViewOp) -> Any:
        """`view`, which `op` has made of this tensor, linked so that a write to it arrives here."""
        raise AssertionError("a subclass links views")

    def _pair(self, other: Any, operation: str) -> tuple[Self, Self]:
        """This tensor and `other` in their common dtype."""
        pair = self._promoted(other)
        if pair is None:
            raise TypeError(f"{operation} takes tensors, arrays and numbers, not {type(other).__name__}.")
        return pair

    def _floating(self) -> Self:
        return self if self.dtype in FLOATS else self.astype(float32)

    def _broadcast(self, shape: tuple[int, ...]) -> Self:
        return self if provably_equal(shape, self.shape) else BroadcastTo(shape)(self)

    @property
    def size(self) -> int:
        """The number of elements."""
        # A callable subclass of int could explain itself too, but NumPy would widen float32 arrays that met it.
        if calls_attribute(sys._getframe(1)):
            raise TypeError(f"size is the number of elements. {advice('x.size')}")
        return self.spec.size

    @property
    def nbytes(self) -> int:
        """`size` times the bytes of one element."""
        return self.spec.nbytes

    @property
    def device(self) -> str:
        """Where the elements are: "cpu", or a GPU such as "cuda:0"."""
        return self.spec.device

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor with no axes has no length, and no rows.")
        return self.shape[0]

    def astype(self, dtype: Any, /) -> Self:
        """The elements in another dtype. Floats become integers by dropping their fractions."""
        return self._anew(super().astype(dtype))

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same elements, in row-major order, in another shape. One length may be -1, to take what is left."""
        view = self._anew(Operators.reshape(self, *shape))
        return self._viewed(view, Reshaped(view.shape))  # type: ignore[no-any-return]

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """The axes from `start_dim` to `end_dim`, by default all, merged into one."""
        shape = self.shape or (1,)
        first, last = normalize_axis(start_dim, len(shape)), normalize_axis(end_dim, len(shape))
        if first > last:
            raise ShapeError(f"flatten of {self.spec}: axis {start_dim} comes after axis {end_dim}.")
        return self.reshape((*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))

    def ravel(self) -> Self:
        """The elements as a vector, in row-major order."""
        return self.flatten()

    def squeeze(self, axis: Axes = None) -> Self:
        """Without these axes of length one, by default without all such."""
        ones = [i for i, length in enumerate(self.shape) if length == 1]
        axes = normalize_axes(ones if axis is None else axis, self.ndim)
        if not set(axes) <= set(ones):
            raise ShapeError(f"squeeze of {self.spec}: only axes of length one can go, and axis={axis} names another.")
        return self.reshape([length for i, length in enumerate(self.shape) if i not in axes])

    def transpose(self, *axes: int | Sequence[int]) -> Self:
        """The axes in the given order, by default reversed, as in NumPy. `swapaxes` exchanges two."""
        natural = tuple(range(ndim := self.ndim))
        given: Any = axes[0] if len(axes) == 1 and are_several(axes[0]) else axes
        order = tuple(map(normalize_axis, given, repeat(ndim))) if axes else natural[::-1]
        if len(order) == 2 < ndim or (len(axes) == 2 and order == (0, 1)):  # That would silently change nothing.
            raise ShapeError(f"transpose of {self.spec} takes a new order of all the axes. {advice('x.transpose')}")
        view = self._alias() if order == natural else Transpose(order)(self)
        return self._viewed(view, Transposed(order))  # type: ignore[no-any-return]

    def swapaxes(self, axis1: int, axis2: int, /) -> Self:
        """The tensor with these two axes exchanged."""
        first, second = normalize_axis(axis1, self.ndim), normalize_axis(axis2, self.ndim)
        return self.transpose([{first: second, second: first}.get(axis, axis) for axis in range(self.ndim)])

    @property
    def T(self) -> Self:  # noqa: N802
        """The axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:  # noqa: N802
        """The last two axes exchanged."""
        return self.swapaxes(-2, -1)

    def prod(self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Self:
        """The product along `axis`, by default along all."""
        if dtype is None:
            return self._widened()._reduce(Product, axis, keepdims)
        return self.astype(dtype)._reduce(Product, axis, keepdims).astype(dtype)  # Autocast may have widened it.

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The mean along `axis`, by default along all. That of integers or bools is a float32."""
        return self._like_floating(self._wide().sum(axis, keepdims=keepdims) / self._count(axis))

    def var(self, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Self:
        """The squared deviations along `axis`, summed and divided by their count less `correction`."""
        return self._like_floating(self._variance(axis, correction, keepdims))

    def std(self, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Self:
        """The square root of `var`. Where the elements are all equal, its gradient is zero."""
        variance = self._variance(axis, correction, keepdims)
        flat: Self = operator.eq(variance, 0)
        return self._like_floating(Sqrt()(variance + flat) * ~flat)

    def _variance(self, axis: Axes, correction: float, keepdims: bool) -> Self:
        wide = self._wide()
        centred = wide - wide.mean(axis, keepdims=True)
        return (centred * centred).sum(axis, keepdims=keepdims) / max(self._count(axis) - correction, 0)

    def _wide(self) -> Self:
        """In a float that holds sums of these elements."""
        return Operators.astype(self, compute_dtype(self.dtype) if is_floating(self.dtype) else float64)

    def _like_floating(self, wide: Self) -> Self:
        return Operators.astype(wide, self.dtype if is_floating(self.dtype) else float32)

    def _count(self, axis: Axes) -> int:
        shape = self.shape
        return prod(map(shape.__getitem__, normalize_axes(axis, len(shape))))

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Whether any element along `axis` is not zero."""
        truth = self.astype(bool_)
        return truth.max(axis, keepdims=keepdims) if self.size else truth.sum(axis, keepdims=keepdims) > 0

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Whether no element along `axis` is zero."""
        return ~(~self.astype(bool_)).any(axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """The first position of the largest element along `axis`, by default in the flattened tensor."""
        return self._position_of_extreme(axis, keepdims, largest=True)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """The first position of the smallest element along `axis`, by default in the flattened tensor."""
        return self._position_of_extreme(axis, keepdims, largest=False)

    def _position_of_extreme(self, axis: int | None, keepdims: bool, *, largest: bool) -> Self:
        if axis is None:
            return ArgExtreme(0, largest)(self.flatten()).reshape((1,) * self.ndim if keepdims else ())
        axis = normalize_axis(axis, len(shape := self.shape))
        positions = ArgExtreme(axis, largest)(self)
        return positions if keepdims else Reshape(shape[:axis] + shape[axis + 1 :])(positions)

    def cumsum(self, axis: int | None = None, *, dtype: Any = None) -> Self:
        """The running sum along `axis`, by default of the flattened tensor."""
        x = self._widened() if dtype is None else self.astype(as_dtype(dtype))
        if axis is None:
            return CumulativeSum()(x.flatten())
        return CumulativeSum()(x.swapaxes(axis, -1)).swapaxes(axis, -1)

    def clip(self, min: Any = None, max: Any = None) -> Self:
        """The elements held within the bounds that are given. One that lies on a bound keeps its gradient."""
        x = self
        for bound, beyond in ((min, operator.lt), (max, operator.gt)):
            if bound is not None:
                x, limit = x._pair(bound, "clip")
                replaced = beyond(x, limit)
                # A NaN replaces everything. A trace always asks, as the ONNX export knows a clip by these steps.
                if modes.trace is not None or type(bound) not in (int, float) or bound != bound:
                    replaced = replaced | (limit != limit)
                x = Where()(replaced, limit, x)
        return self._anew(x)

    def round(self) -> Self:
        """To the nearest integer, and halves to the even one."""
        return Round()(self) if is_floating(self.dtype) else self._alias()

    def __pos__(self) -> Self:
        return self._alias()

    def __matmul__(self, other: Any) -> Self:
        pair = None if isinstance(other, (int, float)) else self._factors(other)
        return NotImplemented if pair is None else pair[0]._matmul(pair[1])

    def __rmatmul__(self, other: Any) -> Self:
        pair = None if isinstance(other, (int, float)) else self._factors(other)
        return NotImplemented if pair is None else pair[1]._matmul(pair[0])

    def _factors(self, other: Any) -> tuple[Self, Self] | None:
        """As `_promoted`, for a product, whose dtypes may be autocast's to choose."""
        adopted = self._adopt(other)
        if adopted is not None and ((own := self.dtype) is adopted.dtype or is_converted(own, adopted.dtype)):
            return self, adopted
        return self._promoted(other if adopted is None else adopted)

    def _matmul(self, other: Self) -> Self:
        if 1 not in (ndims := (self.ndim, other.ndim)) or 0 in ndims:
            return _MATMUL(self, other)
        depth = other.shape[max(other.ndim - 2, 0)]
        _MATMUL.require(
            self.shape[-1] == depth, f"the inner lengths {self.shape[-1]} and {depth} differ", self.spec, other.spec
        )
        # A vector is a row on the left and a column on the right, and the result lacks that axis.
        left = self.reshape(1, depth) if self.ndim == 1 else self
        right = other.reshape(depth, 1) if other.ndim == 1 else other
        return _MATMUL(left, right).squeeze([axis for axis, x in ((-2, self), (-1, other)) if x.ndim == 1])

    def __pow__(self, exponent: Any) -> Self:
        pair = self._promoted(exponent)
        if pair is None:
            return NotImplemented
        base = pair[0]
        if not isinstance(exponent, int | float) or base.dtype == bool_:
            return base._power(pair[1])
        if not is_floating(base.dtype):
            if exponent < 0:
                raise DTypeError(f"pow of {base.spec}: integers have no negative powers. Convert them with astype.")
            return self._anew(base._repeated_product(int(exponent))) if exponent else base * 0 + 1
        if abs(exponent) not in (0.5, 1, 2, 3, 4):
            return base._power(pair[1])
        wide = base._wide()
        root, count = (Sqrt()(wide), 1) if abs(exponent) == 0.5 else (wide, int(abs(exponent)))
        # The reciprocal comes first: the gradient of 1 / x**4 passes through x**-8, which overflows far too soon.
        return self._anew(base._like_floating((root if exponent > 0 else 1 / root)._repeated_product(count)))

    def __rpow__(self, base: Any) -> Self:
        pair = self._promoted(base)
        return NotImplemented if pair is None else pair[1]._power(pair[0])

    def _repeated_product(self, count: int) -> Self:
        if count == 1:
            return self
        squares = (self * self)._repeated_product(count // 2)
        return squares * self if count % 2 else squares

    def _power(self, exponent: Self) -> Self:
        if is_floating(self.dtype):
            return Power()(self, exponent)
        if self.dtype == bool_:
            return self.astype(int8)._power(exponent.astype(int8))
        # Past 63, only 0, 1 and -1 have powers that do not overflow, and all they need is the exponent's parity.
        one = self._constant(1, self.dtype)
        bits = Where()(exponent > 127, exponent & 63 | 64, exponent)
        result, square = one, self
        for bit in range(7):
            result, square = result * Where()(bits & (1 << bit) != 0, square, one), square * square
        whole: Self = (exponent >= 0) | (abs(self) == 1)  # Other negative powers are fractions, which are dropped.
        return result * whole
