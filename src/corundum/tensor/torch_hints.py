"""Makes the methods of `Tensor` answer PyTorch's spellings with ours."""

import dis
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache, wraps
from numbers import Integral
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NoReturn, TypeVar

from corundum.tensor.base import TensorBase
from corundum.torch_names import NO_PAIR, advice, explaining, methods

C = TypeVar("C", bound=type)

_LOAD_METHOD, _LOAD_ATTR, _UNPACK = (dis.opmap.get(name) for name in ("LOAD_METHOD", "LOAD_ATTR", "UNPACK_SEQUENCE"))


def unpacks_two(frame: FrameType) -> bool:
    """Whether the frame is in the middle of `a, b = ...`."""
    code, place = frame.f_code.co_code, frame.f_lasti
    return code[place] == _UNPACK and code[place + 1] == 2


def indexes_a_call(frame: FrameType) -> bool:
    """Whether the frame is in the middle of `f(...)[0]`, with any constant."""
    return frame.f_lasti in _constant_subscripts_of_calls(frame.f_code)


@lru_cache(256)
def _constant_subscripts_of_calls(code: CodeType) -> set[int]:
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    return {
        offset
        for call, constant, subscript, following in zip(steps, steps[1:], steps[2:], steps[3:], strict=False)
        if call.opname.startswith("CALL")
        and constant.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
        for offset in range(subscript.offset, following.offset)  # A specialised instruction may point into its cache.
    }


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


class NoPair(Enum):
    """Marks a result that in PyTorch would be a pair of values and positions."""

    EXTREME = NO_PAIR
    SORTED = (
        "sort gives only the values, not PyTorch's pair. Write cr.sort(x, axis=-1) for the values, which can then be "
        "indexed and unpacked, and cr.argsort(x) for their positions."
    )


def called_by_user() -> bool:
    """Whether the function that asks was called by code that is not ours, which may mean PyTorch's spelling."""
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__") == "corundum.torch_names" and frame.f_back:
        frame = frame.f_back
    return not frame.f_globals.get("__name__", "").startswith("corundum.")


def _marking_pairs(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def marking(self: TensorBase, /, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], TensorBase):
            name = method.__name__
            raise TypeError(
                f"x.{name} takes an axis, not a tensor. For PyTorch's `x.{name}(y)`, write `cr.{name}imum(x, y)`."
            )
        result = method(self, *args, **kwargs)
        if args and isinstance(args[0], Integral) and called_by_user():  # PyTorch gives a pair only for one axis.
            result._origin = NoPair.EXTREME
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
