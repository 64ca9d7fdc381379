"""In-place variants: each computes its functional twin, and gives the result to its first argument."""

from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from typing import Any

from corundum.aten.sampling import bernoulli
from corundum.aten.table import OPERATORS, operator, refuse_if
from corundum.aten.unary import polygamma
from corundum.tensor import Tensor

_REGULAR = """
    abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv addr alpha_dropout arccos arccosh arcsin arcsinh
    arctan arctan2 arctanh asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor cauchy ceil celu clamp clamp_max clamp_min clip copy copysign cos cosh cumprod
    cumsum deg2rad digamma div divide dropout elu embedding_renorm eq erf erfc erfinv exp exp2 expm1 exponential
    feature_alpha_dropout feature_dropout fill fix floor fmod frac ge gelu geometric greater greater_equal gt
    hardsigmoid hardswish hardtanh heaviside hypot index_add index_copy index_fill index_put index_reduce le
    leaky_relu lerp less less_equal lgamma log log10 log1p log2 log_normal logical_and logical_not logical_or
    logical_xor logit lt masked_fill masked_scatter mish mul multiply nan_to_num ne neg negative nextafter not_equal
    put rad2deg reciprocal relu relu6 remainder renorm round rrelu rsqrt scatter scatter_add scatter_reduce selu sgn
    sigmoid sign silu sin sinc sinh sqrt square sub subtract tan tanh threshold tril triu true_divide trunc uniform
    xlogy zero
"""
"""Their variants have an underscore after the name, and the same overloads."""
_IRREGULAR = {
    "pow_.Scalar": "pow.Tensor_Scalar",
    "pow_.Tensor": "pow.Tensor_Tensor",
    "float_power_.Scalar": "float_power.Tensor_Scalar",
    "float_power_.Tensor": "float_power.Tensor_Tensor",
    "conj_physical_.default": "conj_physical.default",
    "floor_divide_.Tensor": "floor_divide.default",
    "floor_divide_.Scalar": "floor_divide.Scalar",
    "normal_.default": "normal_functional.default",
    "bernoulli_.Tensor": "bernoulli.Tensor",
    **{
        f"__i{name}__.{overload}": f"__{name}__.{overload}"
        for name in ("and", "or", "xor", "lshift", "rshift")
        for overload in ("Tensor", "Scalar")
    },
}


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(function)
    def write(self: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        result = function(self, *arguments, **keywords)
        refuse_if(result.shape != self.shape, "a write in place that changes the shape")
        return self if result is self else self.copy_(result)

    return write


def enter_variants() -> None:
    """Once all the functional operators are in the table."""
    regular, twins = set(_REGULAR.split()), dict(_IRREGULAR)
    for key in OPERATORS:
        name, overload = key.split(".")
        if name in regular and overload not in ("Scalar_Tensor", "Scalar_Self"):  # Those begin with a number.
            twins[f"{name}_.{overload}"] = key
    for variant, twin in twins.items():
        operator(variant, aliases=True)(_in_place(unwrap(OPERATORS[twin])))
    operator("polygamma_", aliases=True)(_in_place(lambda self, n: polygamma(n, self)))
    operator("bernoulli_.float", aliases=True)(_in_place(lambda self, p=0.5, **options: bernoulli(self, p, **options)))
