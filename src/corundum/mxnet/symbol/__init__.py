"""Graphs: every operator as a function of symbols, which records a node and computes nothing."""

from typing import TYPE_CHECKING, Any

from corundum.mxnet.signatures import module_of
from corundum.mxnet.symbol import random
from corundum.mxnet.symbol.functions import (
    Group,
    arange,
    eye,
    full,
    functions,
    hypot,
    linspace,
    maximum,
    minimum,
    ones,
    power,
    var,
    zeros,
)
from corundum.mxnet.symbol.symbol import Symbol, load, load_json

Variable, pow, split_v2 = var, power, Symbol.split_v2
contrib, image, linalg = (module_of(f"{__name__}.{part}", functions(part)) for part in ("contrib", "image", "linalg"))

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "contrib",
    "eye",
    "full",
    "hypot",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "pow",
    "power",
    "random",
    "split_v2",
    "var",
    "zeros",
]

_operators = functions()
globals().update(_operators)
__all__.extend(_operators)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
