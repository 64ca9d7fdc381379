"""The table of MXNet's operators. Each is a plain function of tensors, and its signature is its definition.

Parameters before the `*` are the inputs, and those after it the attributes. Two names are neither: `training` is given
the mode, and `in_place` whether the result will overwrite the first input. The same function serves `mx.nd` eagerly and
`mx.sym` inside a trace.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from corundum.ir.errors import DeviceError, DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.mxnet.base import MXNetError
from corundum.mxnet.modes import as_result
from corundum.mxnet.parsing import Parser, describe, parser_for
from corundum.tensor import Tensor

Attributes: TypeAlias = SimpleNamespace
"""The value of each attribute of one call, parsed, and with the defaults filled in."""

F = TypeVar("F", bound=Callable[..., Any])

_CALL_FLAGS = ("training", "in_place")

NOTES = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")
"""What old graphs note on a node among its attributes. Newer ones put double underscores around such names."""


class Traits(TypedDict, total=False):
    """What a signature cannot say. `Operator` describes each."""

    aliases: tuple[str, ...]
    graph_name: str
    outputs: int | Callable[[Attributes], int]
    output_names: tuple[str, ...]
    uses: Callable[[Attributes], Mapping[str, bool]]
    mutates: tuple[str, ...] | Callable[[Attributes], Sequence[int]]
    shapes: Callable[[Shape, Attributes], Mapping[str, Shape]]
    mixed_dtypes: bool


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    """Its place under `mx.nd` and `mx.sym`, such as "relu" or "contrib.box_nms"."""
    function: Callable[..., Any]
    graph_name: str
    """Its name in a `-symbol.json`."""
    aliases: tuple[str, ...] = ()
    """Its other names, old ones too."""
    outputs: int | Callable[[Attributes], int] = 1
    output_names: tuple[str, ...] = ()
    """The suffixes that a graph gives its outputs, where those are not "output", or "output0" and so on."""
    uses: Callable[[Attributes], Mapping[str, bool]] | None = None
    """Whether the attributes call for each optional input."""
    mutates: tuple[str, ...] | Callable[[Attributes], Sequence[int]] = ()
    """The inputs that it writes to, which a graph calls auxiliary states. A variadic operator gives positions."""
    shapes: Callable[[Shape, Attributes], Mapping[str, Shape]] | None = None
    """The shapes of other inputs, given that of the first."""
    mixed_dtypes: bool = False
    """Whether its inputs may differ in dtype."""
    _parsers: dict[str, Parser] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of all inputs, optional ones too."""
        kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
        return tuple(name for name, parameter in self._parameters.items() if parameter.kind in kinds)

    @cached_property
    def variadic(self) -> bool:
        return any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in self._parameters.values())

    @cached_property
    def attributes(self) -> dict[str, Parameter]:
        keywords = (parameter for parameter in self._parameters.values() if parameter.kind is Parameter.KEYWORD_ONLY)
        return {parameter.name: parameter for parameter in keywords if parameter.name not in _CALL_FLAGS}

    @cached_property
    def takes_any_attribute(self) -> bool:
        """Whether it ends in `**others`, which are given to it as they came."""
        return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in self._parameters.values())

    def parse(self, given: Mapping[str, Any]) -> Attributes:
        """The attributes of a call, from Python's values or a graph's strings. None stands for the default."""
        values = {name: parameter.default for name, parameter in self.attributes.items()}
        for name, value in given.items():
            if name in values:
                values[name] = self._parsed(self.attributes[name], value)
            elif name in NOTES or name.startswith("__") or (name == "num_args" and self.variadic):
                continue
            elif self.takes_any_attribute:
                values[name] = value
            elif not self.attributes and isinstance(value, str | int | float | tuple | list):
                # MXNet checks nothing here, so scripts and published graphs carry such slips.
                warnings.warn(f"{self.name} has no attributes. As in MXNet, {name!r} has no effect.", stacklevel=4)
            else:
                known = f"Its attributes are {', '.join(self.attributes)}." if self.attributes else "It has none."
                raise MXNetError(f"{self.name} has no attribute {name!r}. {known}")
        if missing := [name for name, value in values.items() if value is Parameter.empty]:
            raise MXNetError(f"{self.name} needs a value for {' and '.join(missing)}.")
        return Attributes(**values)

    def _parsed(self, attribute: Parameter, value: Any) -> Any:
        if attribute.name not in self._parsers:
            self._parsers[attribute.name] = parser_for(attribute.annotation)
        try:
            return self._parsers[attribute.name](value)
        except (TypeError, ValueError, OverflowError):
            if attribute.default is not Parameter.empty and str(value) == "None":
                return attribute.default
            wanted = describe(attribute.annotation)
            raise MXNetError(f"{self.name}: {attribute.name} must be {wanted}, not {value!r:.80}.") from None

    def input_names(self, attributes: Attributes) -> tuple[str, ...]:
        """The inputs that these attributes call for."""
        if self.uses is None:
            return self.inputs
        used = self.uses(attributes)
        return tuple(name for name in self.inputs if used.get(name, True))

    def output_count(self, attributes: Attributes) -> int:
        return self.outputs(attributes) if callable(self.outputs) else self.outputs

    def mutated(self, attributes: Attributes) -> Sequence[int]:
        """The positions of the inputs that a call may write to."""
        if callable(self.mutates):
            return self.mutates(attributes)
        return [self.input_names(attributes).index(name) for name in self.mutates]

    def __call__(
        self, inputs: Sequence[Tensor], attributes: Attributes, *, training: bool = False, in_place: bool = False
    ) -> list[Tensor]:
        """The outputs. A mistake in the inputs is an `MXNetError` that names the operator and what it was given."""
        flags = zip(_CALL_FLAGS, (training, in_place), strict=True)
        keywords = vars(attributes) | {name: value for name, value in flags if name in self._parameters}
        try:
            self._check(inputs, attributes)
            if self.variadic or self.uses is None:
                returned = self.function(*inputs, **keywords)
            else:
                returned = self.function(**dict(zip(self.input_names(attributes), inputs, strict=True)), **keywords)
        except (MXNetError, ShapeError, DTypeError, DeviceError, ValueError, IndexError, ArithmeticError) as error:
            operands = f" of {', '.join(str(x.spec) for x in inputs)}" if inputs else ""
            raise MXNetError(f"{self.name}{operands}: {error}") from error
        outputs = [returned] if isinstance(returned, Tensor) else returned[: self.output_count(attributes)]
        return list(map(as_result, outputs))

    def _check(self, inputs: Sequence[Tensor], attributes: Attributes) -> None:
        if self.variadic:
            if not inputs and not self.takes_any_attribute:
                raise MXNetError("it needs at least one input.")
            if (count := getattr(attributes, "num_args", None)) not in (None, len(inputs)):
                raise MXNetError(f"num_args is {count}, but there are {len(inputs)} inputs.")
        elif len(inputs) != len(names := self.input_names(attributes)):
            raise MXNetError(f"it takes {len(names)} inputs ({', '.join(names)}), not {len(inputs)}.")
        if len(inputs) > 1 and not self.mixed_dtypes and len({x.dtype for x in inputs}) > 1:
            raise MXNetError("the inputs must have one dtype. Convert them with astype.")


OPERATORS: dict[str, Operator] = {}
"""Every operator, under each of its names. Importing `corundum.mxnet.operators` fills it."""


def operator(name: str, **traits: Unpack[Traits]) -> Callable[[F], F]:
    """Enter the decorated function in the table, and leave it as it is.

    An operator in a namespace, such as "contrib.box_nms", has by default the graph name "_contrib_box_nms".
    """

    def register(function: F) -> F:
        traits.setdefault("graph_name", f"_{name.replace('.', '_')}" if "." in name else name)
        entry = Operator(name, function, **traits)
        for key in {name, entry.graph_name, *entry.aliases}:
            assert key not in OPERATORS, f"two operators are named {key}"
            OPERATORS[key] = entry
        return function

    return register


def find(name: str) -> Operator:
    if name not in OPERATORS:
        guesses = "".join(f" Did you mean {guess}?" for guess in get_close_matches(name, OPERATORS, 1))
        raise MXNetError(f"There is no operator {name!r}.{guesses}")
    return OPERATORS[name]


def namespace(prefix: str = "") -> dict[str, Operator]:
    """The operators of `mx.nd` itself, or of one of its parts such as "linalg", by their names there."""
    if not prefix:
        return {name: entry for name, entry in OPERATORS.items() if "." not in name and not name.startswith("_")}
    start = f"_{prefix}_"
    return {name.removeprefix(start): entry for name, entry in OPERATORS.items() if name.startswith(start)}
