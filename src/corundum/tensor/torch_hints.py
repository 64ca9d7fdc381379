"""Makes the methods of `Tensor` answer PyTorch's spellings with ours."""

import dis
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType, FunctionType, ModuleType
from typing import Any, NoReturn, TypeVar

from corundum.tensor.base import Origin, TensorBase
from corundum.torch_names import advice, explaining, methods

C = TypeVar("C", bound=type)

_LOAD_METHOD, _LOAD_ATTR, _UNPACK = (dis.opmap.get(name) for name in ("LOAD_METHOD", "LOAD_ATTR", "UNPACK_SEQUENCE"))


def unpacks_two(frame: FrameType) -> bool:
    """Whether the frame is in the middle of `a, b = ...`."""
    code, place = frame.f_code.co_code, frame.f_lasti
    return code[place] == _UNPACK and code[place + 1] == 2


def calls_attribute(frame: FrameType) -> bool:
    """Whether the frame is reading the `name` of `x.name(...)`."""
    code, place = frame.f_code.co_code, frame.f_lasti
    if sys.version_info < (3, 12):
        return code[place] == _LOAD_METHOD
    return code[place] == _LOAD_ATTR and code[place + 1] % 2 == 1


class TensorPackage(ModuleType):
    """The class of this package, which is what `corundum.tensor(data)` finds."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"corundum.tensor is a package. {advice('torch.tensor')}")


class _Absent:
    """Stands for a method that only PyTorch has. A `__getattr__` would slow down every attribute of every tensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"A tensor has no attribute {self._name!r}. {advice(f'x.{self._name}')}")


def _marking_pairs(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def marking(self: TensorBase, /, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        # PyTorch gives a pair only for one axis. Our own functions pass the axis on by position, and mean NumPy's.
        if args and type(args[0]) is int and not sys._getframe(1).f_globals.get("__name__", "").startswith("corundum."):
            result._origin = Origin.PAIR
        return result

    return marking


def with_torch_hints(kind: C) -> C:
    present = {name: value for base in reversed(kind.__mro__) for name, value in vars(base).items()}
    for name, method in present.items():
        public = isinstance(method, FunctionType) and not name.startswith("_")
        if public and (explained := explaining(method, f"x.{name}")) is not method:
            setattr(kind, name, explained)
    for name in ("max", "min"):
        setattr(kind, name, _marking_pairs(getattr(kind, name)))
    absent = methods() - present.keys()
    for name in absent:
        setattr(kind, name, _Absent(name))
    kind.__dir__ = lambda self: set(object.__dir__(self)) - absent  # type: ignore[method-assign, assignment, misc]
    return kind
