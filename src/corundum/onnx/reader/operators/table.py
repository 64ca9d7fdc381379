"""The table of operators. A function's signature is its schema, against which a node is checked on loading.

Positional parameters are the inputs, and keyword-only ones the attributes. An attribute may also fill a positional
parameter, as it does in the opsets before it became an input. An input's annotation says in what form it comes:

| `Tensor`, `list[Tensor]`                          | A tensor, or a sequence                                        |
| `int`, `float`, `bool`, `Ints`, `Floats`, `Known` | As Python's numbers, which may be symbolic                     |
| `Choice`                                          | As a bool, or if a trace has no value for it, as a tensor      |
| `Spec`                                            | Only its shape and its dtype                                   |
| `Any`                                             | As it is: a tensor, a `Known` or a sequence                    |

The keywords `outputs` and `device` are given the node's number of outputs, and the device of the run.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, Union, get_args, get_origin

from corundum.ir.dtypes import DType
from corundum.ir.errors import FormatError
from corundum.onnx.reader.errors import UnsupportedModelError
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.tensors import dtype_of
from corundum.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Choice: TypeAlias = bool | Tensor

MICROSOFT = "com.microsoft"
OPSETS = {"": range(7, 30), MICROSOFT: range(1, 2)}
NUMBERS = (int, float, bool, Ints, Floats, Known, Choice)
_GIVEN = ("outputs", "device")


class Body(Protocol):
    """A graph in an attribute, with the outer values that it reads."""

    @property
    def is_whole(self) -> bool:
        """Whether it can be one compiled program."""

    def __call__(self, *inputs: Any) -> list[Any]: ...

    def without_steps(self) -> list[Tensor]:
        """Each output, stacked for no steps."""


def _required(annotation: Any) -> Any:
    """Without `| None`."""
    parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
    return parts[0] if parts[1:] == (NoneType,) else annotation


@dataclass(frozen=True)
class Operator:
    name: str
    function: Callable[..., Any]
    since: int = 1
    outputs: int | None = 1
    """The most that it gives. None is any number."""
    moves: int = 0
    """It only moves the elements of its tensors: of this many of the first, or if negative, of the last."""
    splits: bool = False
    """The shapes of its results depend on values, so it runs between two compiled programs."""
    varies: bool = False
    """Its results are never worked out in Python, whatever its inputs."""
    lacks: Callable[[Mapping[str, Any]], Any] = lambda given: None
    """From the attributes, and `True` for each input that is there: the name of what it cannot do, if anything."""

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [each for each in self._parameters.values() if each.kind is not each.KEYWORD_ONLY]

    @cached_property
    def _forms(self) -> list[Any]:
        return [_required(each.annotation) for each in self._inputs]

    @cached_property
    def _is_variadic(self) -> bool:
        return any(each.kind is each.VAR_POSITIONAL for each in self._inputs)

    def form(self, position: int) -> Any:
        """The annotation of an input."""
        return self._forms[min(position, len(self._forms) - 1)]

    def bind(self, present: Sequence[bool], attributes: Mapping[str, Any], outputs: int) -> dict[str, Any]:
        """The attributes as the function takes them, once the node is known to fit it."""
        named = self._inputs[: -1 if self._is_variadic else None]
        if len(present) > len(named) and not self._is_variadic:
            raise UnsupportedModelError(f"{self.name} with {len(present)} inputs")
        if outputs > (self.outputs or outputs):
            raise UnsupportedModelError(f"{self.name} with {outputs} outputs")
        inputs = {each.name: True for each, is_there in zip(named, present, strict=False) if is_there}
        bound = {name: self._attribute(name, value) for name, value in attributes.items()}
        if not all(present[len(named) :]) or inputs.keys() & bound.keys():
            raise FormatError(f"a {self.name} node has the wrong inputs")
        for name, each in self._parameters.items():
            is_required = each.default is each.empty and each.kind is not each.VAR_POSITIONAL
            if is_required and name not in (*_GIVEN, *inputs, *bound):
                raise FormatError(f"a {self.name} node lacks its {name!r}")
        if lacking := self.lacks(inputs | bound):
            raise UnsupportedModelError(f"{self.name} with {lacking}")
        return bound | ({"outputs": outputs} if "outputs" in self._parameters else {})

    def _attribute(self, name: str, value: Any) -> Any:
        parameter = self._parameters.get(name)
        form = None if parameter is None or name in _GIVEN else _required(parameter.annotation)
        if (
            parameter is None
            or name in _GIVEN
            or (parameter.kind is not parameter.KEYWORD_ONLY and form not in NUMBERS)
        ):
            raise UnsupportedModelError(f"{self.name} with the attribute {name:.80}")
        if get_origin(form) is Literal:
            if not isinstance(value, int | str) or value not in get_args(form):
                raise UnsupportedModelError(f"{self.name} with {name}={value!r:.80}")
            return value
        if form == DType and type(value) is int:
            return dtype_of(value) if value or parameter.default is parameter.empty else parameter.default
        if form in (bool, float) and type(value) is int:
            return form(value)
        if get_origin(form) is Sequence:
            fits = type(value) is list and all(type(item) in get_args(form) for item in value)
        else:
            fits = hasattr(value, "nodes") if form is Body else type(value) is form
        if not fits:
            raise FormatError(f"the attribute {name!r} of a {self.name} node has the wrong type")
        return value

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any], device: str) -> Sequence[Any]:
        """The outputs, for inputs that are in their forms. One that is left out is None."""
        keywords = {**attributes, "device": device} if "device" in self._parameters else dict(attributes)
        if not self._is_variadic:
            keywords |= {each.name: x for each, x in zip(self._inputs, inputs, strict=False) if x is not None}
        result = self.function(*(inputs if self._is_variadic else ()), **keywords)
        return [result] if self.outputs == 1 else result

    def __reduce__(self) -> Any:
        return find, (self.name, self.since)


OPERATORS: dict[str, list[Operator]] = {}
"""By name, with the domain in front unless that is ONNX's own. There is one for each opset that changed its meaning."""


def operator(names: str, since: int = 1, **options: Any) -> Callable[[F], F]:
    """Enter a function under these names, which spaces separate. The options are those of `Operator`."""

    def enter(function: F) -> F:
        for name in names.split():
            OPERATORS.setdefault(name, []).append(Operator(name, function, since, **options))
        return function

    return enter


def find(name: str, opset: int) -> Operator:
    if not (older := [each for each in OPERATORS.get(name, ()) if each.since <= opset]):
        raise UnsupportedModelError(name[:200])
    return max(older, key=lambda each: each.since)


def any_of(*names: str) -> Callable[[Mapping[str, Any]], str]:
    """A `lacks` for inputs or attributes that an operator takes only at their defaults."""
    return lambda given: " and ".join(name for name in names if given.get(name))
