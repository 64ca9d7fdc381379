"""The methods of `Tensor` that are replayed. They are written in layers that lie below the replays."""

from corundum.tensor.replay.sites import replayed
from corundum.tensor.tensor import Tensor

_METHODS = """
    __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __rtruediv__ __floordiv__ __mod__ __pow__ __rpow__
    __matmul__ __and__ __or__ __xor__ __lshift__ __rshift__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __neg__ __abs__
    __invert__ _indexed _reduce all any argmax argmin astype clip cumsum flatten mean nan_to_num reshape round squeeze
    std sum swapaxes transpose var
"""


def replay_methods() -> None:
    for name in _METHODS.split():
        setattr(Tensor, name, replayed(getattr(Tensor, name)))
