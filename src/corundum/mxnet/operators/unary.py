"""Functions of each element of one array. The result keeps the dtype, so that of an integer is truncated."""

from collections.abc import Callable
from typing import Literal

from corundum import ops
from corundum.ir.dtypes import float64, is_floating
from corundum.mxnet.base import require
from corundum.mxnet.operators.common import DTypeName, NumberName, number_like
from corundum.mxnet.registry import operator
from corundum.nn import functional as F
from corundum.tensor import Tensor


def _unary(name: str, meaning: str, compute: Callable[[Tensor], Tensor]) -> None:
    def function(data: Tensor) -> Tensor:
        return compute(data).astype(data.dtype)

    function.__doc__ = f"{meaning}, element by element."
    operator(name)(function)


def _real(name: str, meaning: str, compute: Callable[[Tensor], Tensor]) -> None:
    _unary(name, meaning, lambda x: compute(x if is_floating(x.dtype) else x.astype(float64)))


def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


_unary("abs", "The absolute value", ops.abs)
_unary("negative", "`-data`", ops.negative)
_unary("square", "`data * data`", ops.square)
_unary("sign", "-1, 0 or 1", lambda x: ops.where(x == x, ops.sign(x), 0))
_unary("logical_not", "One where `data` is zero, and zero elsewhere", ops.logical_not)
_unary("floor", "The largest integer that is not above `data`", ops.floor)
_unary("ceil", "The smallest integer that is not below `data`", ops.ceil)
_unary("trunc", "`data` without its fraction", ops.trunc)
_unary("fix", "`data` without its fraction", ops.trunc)
_unary("round", "The nearest integer, with halves going away from zero", lambda x: ops.round(x, ties="away"))
_unary("rint", "The nearest integer, with halves going down", lambda x: ops.round(x, ties="down"))
_unary("relu", "`max(data, 0)`", lambda x: F.relu(x) if is_floating(x.dtype) else ops.maximum(x, 0))

_real("reciprocal", "`1 / data`", ops.reciprocal)
_real("sqrt", "The square root", ops.sqrt)
_real("rsqrt", "One over the square root", ops.rsqrt)
_real("cbrt", "The cube root", ops.cbrt)
_real("rcbrt", "One over the cube root", lambda x: 1 / ops.cbrt(x))
_real("exp", "The exponential", ops.exp)
_real("expm1", "`exp(data) - 1`, accurate near zero", ops.expm1)
_real("log", "The natural logarithm", ops.log)
_real("log1p", "`log(1 + data)`, accurate near zero", ops.log1p)
_real("log2", "The logarithm to base 2", ops.log2)
_real("log10", "The logarithm to base 10", ops.log10)
_real("sin", "The sine", ops.sin)
_real("cos", "The cosine", ops.cos)
_real("tan", "The tangent", ops.tan)
_real("arcsin", "The inverse sine", ops.asin)
_real("arccos", "The inverse cosine", ops.acos)
_real("arctan", "The inverse tangent", ops.atan)
_real("sinh", "The hyperbolic sine", ops.sinh)
_real("cosh", "The hyperbolic cosine", ops.cosh)
_real("tanh", "The hyperbolic tangent", ops.tanh)
_real("arcsinh", "The inverse hyperbolic sine", ops.asinh)
_real("arccosh", "The inverse hyperbolic cosine", ops.acosh)
_real("arctanh", "The inverse hyperbolic tangent", ops.atanh)
_real("degrees", "Radians in degrees", ops.degrees)
_real("radians", "Degrees in radians", ops.radians)
_real("erf", "The error function", ops.erf)
_real("erfinv", "The inverse of the error function", ops.erfinv)
_real("gamma", "The gamma function", ops.gamma)
_real("gammaln", "The logarithm of the gamma function's magnitude", ops.lgamma)
_real("sigmoid", "`1 / (1 + exp(-data))`", F.sigmoid)
_real("softsign", "`data / (1 + abs(data))`", softsign)


@operator("hard_sigmoid")
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * data + beta`, held between zero and one."""
    line = data * alpha + beta
    return ops.where(line <= 0, 0, ops.where(line >= 1, 1, line)).astype(data.dtype)


@operator("clip")
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    """The elements held between `a_min` and `a_max`. One that lies on a bound keeps its gradient."""
    raised = ops.where(data < a_min, _held(a_min, data), data)
    return ops.where(data > a_max, _held(a_max, data), raised)


def _held(bound: float, data: Tensor) -> float:
    """The nearest that the dtype of `data` comes to `bound`."""
    if is_floating(data.dtype):
        return bound
    limits = ops.iinfo(data.dtype)
    return number_like(min(max(bound, limits.min), limits.max), data.dtype)


@operator("smooth_l1")
def smooth_l1(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    """`(scalar * data) ** 2 / 2` where `abs(data) < 1 / scalar ** 2`, and beyond that the lines that continue it."""
    steepness = scalar * scalar
    outside = abs(data) * steepness > 1
    return ops.where(outside, abs(data) - 0.5 / (steepness or 1), 0.5 * steepness * data * data).astype(data.dtype)


@operator("identity", graph_name="_copy", aliases=("_copyto", "_CrossDeviceCopy"))
def identity(data: Tensor) -> Tensor:
    """A copy."""
    return data


@operator("_identity_with_attr_like_rhs", mixed_dtypes=True)
def identity_of_first(lhs: Tensor, rhs: Tensor) -> Tensor:
    """A copy of `lhs`."""
    return lhs


@operator("BlockGrad", aliases=("stop_gradient",))
def block_grad(data: Tensor) -> Tensor:
    """A copy that no gradient passes back through."""
    return data.detach()


@operator("Cast", aliases=("cast",))
def cast(data: Tensor, *, dtype: DTypeName) -> Tensor:
    """The elements in another dtype. Floats become integers by dropping their fractions."""
    wraps = dtype in ("int8", "uint8") and is_floating(data.dtype)  # As MXNet's does on x86, where corundum's clips.
    return (data.astype("int32") if wraps else data).astype(dtype)


@operator("amp_cast")
def amp_cast(data: Tensor, *, dtype: NumberName) -> Tensor:
    """Floats in another dtype, as mixed-precision graphs convert them. Integers stay as they are."""
    return data.astype(dtype) if is_floating(data.dtype) else data


@operator("amp_multicast", outputs=lambda a: a.num_outputs, mixed_dtypes=True)
def amp_multicast(*data: Tensor, num_outputs: int, cast_narrow: bool = False) -> list[Tensor]:
    """The float arrays in the widest of their dtypes, or with `cast_narrow` in the narrowest."""
    require(len(data) == num_outputs, f"num_outputs is {num_outputs}, but there are {len(data)} inputs.")
    floats = [x.dtype for x in data if is_floating(x.dtype)]
    dtype = (min if cast_narrow else max)(floats, key=lambda dtype: dtype.itemsize, default=None)
    return [x.astype(dtype) if x.dtype in floats else x for x in data]


@operator("cast_storage")
def cast_storage(data: Tensor, *, stype: Literal["csr", "default", "row_sparse"]) -> Tensor:
    """A copy with another storage type. Sparse arrays are dense inside."""
    require(stype != "csr" or data.ndim == 2, "only a matrix can be stored as csr.")
    return data
