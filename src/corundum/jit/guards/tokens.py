"""Which Python values are compared by value, and what stands for them in keys and facts."""

import enum
from pathlib import PurePath
from typing import Any

import numpy as np

from corundum.ir.symbolic.numbers import LARGEST
from corundum.tensor.tensor import Tensor

PLAIN = frozenset([type(None), bool, int, str, bytes, range, type(...)])
_BY_VALUE = (int, str, enum.Enum, np.dtype, PurePath, frozenset)


def scalar_token(value: Any) -> Any:
    """What stands for `value` in a key, if it is compared by value, and otherwise None. 1, 1.0 and True differ."""
    if type(value) in PLAIN or isinstance(value, _BY_VALUE):
        return type(value), value
    if isinstance(value, float | complex | np.generic | slice):
        return type(value), repr(value)  # As text, NaN equals itself and the two zeros differ.
    return None


def is_number(value: Any) -> bool:
    """Whether it can be symbolic."""
    return type(value) is float or (type(value) is int and abs(value) <= LARGEST)


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """What a user has put on a parameter, such as a factor for its learning rate."""
    return getattr(tensor, "__dict__", {})
