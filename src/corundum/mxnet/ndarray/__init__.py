"""Arrays, and every operator as a function of them.

Reshapes, and indices that select one run of elements, are views. Sorting keeps equal elements in their order. Where C
leaves an integer result undefined, as for the `log` of a negative number, the value differs from MXNet's.
"""

from typing import TYPE_CHECKING, Any

from corundum.mxnet.ndarray import random, sparse
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.creation import arange, array, empty, eye, from_numpy, full, linspace, ones, zeros
from corundum.mxnet.ndarray.functions import functions
from corundum.mxnet.ndarray.helpers import arithmetic, concatenate, histogram, moveaxis, waitall
from corundum.mxnet.ndarray.saving import load, load_frombuffer, save
from corundum.mxnet.signatures import module_of

__all__ = [
    "NDArray",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "empty",
    "eye",
    "from_numpy",
    "full",
    "histogram",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_frombuffer",
    "moveaxis",
    "ones",
    "random",
    "save",
    "sparse",
    "split_v2",
    "waitall",
    "zeros",
]

contrib, image, linalg = (module_of(f"{__name__}.{part}", functions(part)) for part in ("contrib", "image", "linalg"))
split_v2 = NDArray.split_v2

_operators = functions() | arithmetic()
globals().update(_operators)
__all__.extend(_operators)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
