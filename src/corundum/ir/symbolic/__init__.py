"""Sizes and Python numbers that may differ between runs of one trace."""

from corundum.ir.symbolic.numbers import Dim, Guard, Real, Scope, Symbolic, describe, example_of
from corundum.ir.symbolic.ranges import is_whole, length_of, sliced, span, strided_range
from corundum.ir.symbolic.sizes import as_size, lower_bound, maximum, minimum, provably_equal, settled, upper_bound
from corundum.ir.symbolic.trees import fixed, is_symbolic, map_symbolic, symbolic_in

__all__ = [
    "Dim",
    "Guard",
    "Real",
    "Scope",
    "Symbolic",
    "as_size",
    "describe",
    "example_of",
    "fixed",
    "is_symbolic",
    "is_whole",
    "length_of",
    "lower_bound",
    "map_symbolic",
    "maximum",
    "minimum",
    "provably_equal",
    "settled",
    "sliced",
    "span",
    "strided_range",
    "symbolic_in",
    "upper_bound",
]
