"""Python's operators and the operators that are also methods, written once for arrays and for symbols."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np


class BinaryOperators(NamedTuple):
    """The operators behind one function of two operands."""

    broadcasting: str
    same_shape: str
    number_on_the_right: str
    number_on_the_left: str


ARITHMETIC = {
    "add": BinaryOperators("broadcast_add", "_Plus", "_PlusScalar", "_PlusScalar"),
    "subtract": BinaryOperators("broadcast_sub", "_Minus", "_MinusScalar", "_RMinusScalar"),
    "multiply": BinaryOperators("broadcast_mul", "_Mul", "_MulScalar", "_MulScalar"),
    "divide": BinaryOperators("broadcast_div", "_Div", "_DivScalar", "_RDivScalar"),
    "modulo": BinaryOperators("broadcast_mod", "_Mod", "_ModScalar", "_RModScalar"),
    "power": BinaryOperators("broadcast_power", "_Power", "_PowerScalar", "_RPowerScalar"),
    "maximum": BinaryOperators("broadcast_maximum", "_Maximum", "_MaximumScalar", "_MaximumScalar"),
    "minimum": BinaryOperators("broadcast_minimum", "_Minimum", "_MinimumScalar", "_MinimumScalar"),
    "hypot": BinaryOperators("broadcast_hypot", "_Hypot", "_HypotScalar", "_HypotScalar"),
    **{
        name: BinaryOperators(f"broadcast_{name}", f"_{name}", f"_{name}_scalar", f"_{mirrored}_scalar")
        for name, mirrored in (
            ("equal", "equal"),
            ("not_equal", "not_equal"),
            ("greater", "lesser"),
            ("greater_equal", "lesser_equal"),
            ("lesser", "greater"),
            ("lesser_equal", "greater_equal"),
            ("logical_and", "logical_and"),
            ("logical_or", "logical_or"),
            ("logical_xor", "logical_xor"),
        )
    },
}

_FLUENT = (
    *("abs", "sign", "round", "rint", "fix", "floor", "ceil", "trunc", "clip", "reciprocal", "relu", "sigmoid"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "degrees", "radians"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "expm1", "log", "log10", "log2", "log1p", "sqrt", "rsqrt", "cbrt", "rcbrt", "square"),
    *("sum", "nansum", "prod", "nanprod", "mean", "max", "min", "norm", "softmax", "log_softmax", "softmin"),
    *("sort", "argsort", "topk", "argmax", "argmax_channel", "argmin", "take", "pick", "one_hot"),
    *("reshape", "reshape_like", "flatten", "expand_dims", "squeeze", "transpose", "swapaxes", "flip", "diag"),
    *("broadcast_axes", "broadcast_to", "broadcast_like", "repeat", "tile", "pad", "depth_to_space", "space_to_depth"),
    *("slice", "slice_axis", "slice_like", "split", "zeros_like", "ones_like", "shape_array", "size_array"),
)


def _special(function: str, *, reflected: bool = False) -> Any:
    def method(self: "OperatorMethods", other: Any) -> Any:
        return self._combine(function, other, reflected=reflected)

    return method


def _fluent(name: str) -> Callable[..., Any]:
    def method(self: "OperatorMethods", *args: Any, **kwargs: Any) -> Any:
        return self._operate(name, *args, **kwargs)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The operator `{name}`, with this as its first input."
    return method


class OperatorMethods:
    __slots__ = ()

    _broadcasts: ClassVar[bool] = True
    """Whether `x + y` broadcasts. That of symbols does not."""
    __array_ufunc__: ClassVar[Any] = None  # So that `numpy_number * x` comes here.

    def _operate(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call the operator `name`, with this object as its first input."""
        raise AssertionError("a subclass calls operators")

    def _combine(self, function: str, other: Any, *, reflected: bool = False, **kwargs: Any) -> Any:
        """A function of `ARITHMETIC`, of this object and a number or another of its kind."""
        names = ARITHMETIC[function]
        if isinstance(other, Real | np.bool_):
            name = names.number_on_the_left if reflected else names.number_on_the_right
            return self._operate(name, scalar=other, **kwargs)
        if not isinstance(other, OperatorMethods):
            raise TypeError(f"{function} takes a number or another {type(self).__name__}, not {type(other).__name__}.")
        left, right = (other, self) if reflected else (self, other)
        return left._operate(names.broadcasting if self._broadcasts else names.same_shape, right, **kwargs)

    __add__, __radd__ = _special("add"), _special("add", reflected=True)
    __sub__, __rsub__ = _special("subtract"), _special("subtract", reflected=True)
    __mul__, __rmul__ = _special("multiply"), _special("multiply", reflected=True)
    __truediv__, __rtruediv__ = _special("divide"), _special("divide", reflected=True)
    __mod__, __rmod__ = _special("modulo"), _special("modulo", reflected=True)
    __pow__, __rpow__ = _special("power"), _special("power", reflected=True)
    __eq__, __ne__ = _special("equal"), _special("not_equal")
    __gt__, __ge__ = _special("greater"), _special("greater_equal")
    __lt__, __le__ = _special("lesser"), _special("lesser_equal")
    __hash__ = object.__hash__

    def split_v2(self, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False) -> Any:
        """So many equal parts along `axis`, or the parts between the given positions."""
        cuts = indices_or_sections
        where: dict[str, Any] = {"indices": (0, *cuts)} if isinstance(cuts, Sequence) else {"sections": cuts}
        return self._operate("_split_v2", axis=axis, squeeze_axis=squeeze_axis, **where)

    def __neg__(self) -> Any:
        return self._combine("multiply", -1.0)

    def __abs__(self) -> Any:
        return self._operate("abs")


for _name in _FLUENT:
    setattr(OperatorMethods, _name, _fluent(_name))
