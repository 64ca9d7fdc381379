"""The functions of `mx.sym`: variables, groups, constants, and every operator."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from corundum.ir.dtypes import as_dtype
from corundum.mxnet.attribute import in_scope
from corundum.mxnet.files.arrays import CODES_OF_DTYPES, STORAGE_TYPES
from corundum.mxnet.graph.building import with_marked_notes
from corundum.mxnet.graph.nodes import SymbolNode
from corundum.mxnet.parsing import as_text
from corundum.mxnet.registry import Operator, namespace
from corundum.mxnet.signatures import public_function
from corundum.mxnet.symbol.symbol import Symbol, create
from corundum.ops.arguments import ShapeLike


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Sequence[int] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **notes: Any,
) -> Symbol:
    """An input or a parameter. `init` is its initializer, and `lr_mult` and `wd_mult` scale an optimizer's settings."""
    if not isinstance(name, str):
        raise TypeError(f"A variable's name is a string, not {name!r}.")
    if plain := [key for key in notes if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"A variable has no attribute {plain[0]}. One of your own is written __{plain[0]}__.")
    notes |= {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else CODES_OF_DTYPES[as_dtype(np.dtype(dtype))],
        "__init__": init if isinstance(init, str | None) else init.dumps(),
        "__storage_type__": stype and STORAGE_TYPES.index(stype),
    }
    attrs = in_scope(attr) | {key: as_text(value) for key, value in notes.items() if value is not None}
    return Symbol(SymbolNode(None, name, with_marked_notes(attrs)).outputs)


def Group(symbols: Sequence[Symbol]) -> Symbol:  # noqa: N802
    """One symbol with the outputs of all these."""
    if not len(symbols) or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise TypeError("Group takes a list of symbols, with at least one in it.")
    return Symbol([head for symbol in symbols for head in symbol.heads])


def _made(operator: str, dtype: Any, **attributes: Any) -> Symbol:
    return create(operator, (), {**attributes, "dtype": "float32" if dtype is None else dtype})


def zeros(shape: ShapeLike, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Zeros. A length of 0, such as a batch size, is inferred from what uses them."""
    return _made("_zeros", dtype, shape=shape, **kwargs)


def ones(shape: ShapeLike, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Ones. A length of 0 is inferred from what uses them."""
    return _made("_ones", dtype, shape=shape, **kwargs)


def full(shape: ShapeLike, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    """`val` everywhere. A length of 0 is inferred from what uses the result."""
    return _made("_full", dtype, shape=shape, value=float(val), **kwargs)


def arange(
    start: float, stop: float | None = None, step: float = 1.0, repeat: int = 1, *, dtype: Any = None, **kwargs: Any
) -> Symbol:
    """From `start` up to but not including `stop`, each number `repeat` times. A single number is the `stop`."""
    return _made("_arange", dtype, start=start, stop=stop, step=step, repeat=repeat, **kwargs)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = None
) -> Symbol:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return _made("_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, name=name)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Symbol:  # noqa: N803
    """`N` rows and `M` columns, by default as many, with ones on diagonal `k`."""
    return _made("_eye", dtype, N=N, M=M, k=k, **kwargs)


def _of_two(function: str, of_numbers: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def combine(left: Symbol | float, right: Symbol | float) -> Any:
        if isinstance(left, Symbol):
            return left._combine(function, right)
        if isinstance(right, Symbol):
            return right._combine(function, left, reflected=True)
        if not (isinstance(left, Real) and isinstance(right, Real)):
            raise TypeError(f"{function} takes symbols and numbers.")
        return of_numbers(left, right)

    combine.__name__ = combine.__qualname__ = function
    combine.__doc__ = f"The elementwise {function} of two symbols of one shape, or of a symbol and a number."
    return combine


maximum, minimum = _of_two("maximum", max), _of_two("minimum", min)
power, hypot = _of_two("power", pow), _of_two("hypot", np.hypot)


def _function_of(entry: Operator, name: str) -> Any:
    def call(*args: Any, **kwargs: Any) -> Symbol:
        return create(entry.name, args, kwargs, hint=name)

    call.__module__ = "corundum.mxnet.symbol"
    return public_function(entry, name, call, Symbol, "name", "attr")


def functions(prefix: str = "") -> dict[str, Any]:
    """The operators of `mx.sym`, or of one of its parts such as "linalg", as functions of symbols."""
    return {name: _function_of(entry, name) for name, entry in namespace(prefix).items()}
