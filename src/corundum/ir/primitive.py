"""The base class of every operation in a graph."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from dataclasses import FrozenInstanceError, dataclass, fields
from enum import Enum, Flag, auto
from operator import attrgetter, is_
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from corundum.ir.dtypes import ALL, FLOATING, HALF_PRECISION, Array, DType, float32
from corundum.ir.errors import DeviceError, DTypeError, GradientError, ShapeError
from corundum.ir.operand import Operand
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import fixed

_HALF_PRECISION = frozenset(HALF_PRECISION)  # Hashing a dtype is quicker than comparing it.
_dtype_of = attrgetter("dtype")
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")
quiet_context = _QUIET.copy
"""Gives a context in which NumPy ignores floating-point errors. `np.errstate` takes longer than a small sum does."""

T = TypeVar("T", bound=Operand)
Gradients: TypeAlias = tuple[Operand | Callable[[], Operand] | None, ...]
"""One entry per input. A function is called only if that gradient is needed. The tape sums away any broadcasting."""


class Kind(Enum):
    """All that the compiler's passes know of a primitive."""

    VIEW = auto()  # Other strides over the same memory.
    ELEMENTWISE = auto()  # Has a `formula`. Operands broadcast.
    REDUCTION = auto()  # Has a `formula` that combines two elements. Reduced axes stay, with length one.
    COMPOSITE = auto()  # Stays a named node until it is lowered, then becomes what `decompose` gives.
    OPAQUE = auto()  # Needs a kernel of its own, and runs as a host step where a back end has none.
    CHECK = auto()  # May raise, so it runs even if nothing uses it, and before any state changes.
    COLLECTIVE = auto()  # Talks to other processes: a host step, in place, that ends before any state changes.


class Saves(Flag):
    """The values that a gradient reads, and so the tape must keep. The others show only their spec."""

    NOTHING = 0
    INPUTS = auto()
    OUTPUTS = auto()
    BOTH = INPUTS | OUTPUTS


class Precision(Enum):
    """What autocast converts a primitive's float operands to. It leaves float64 alone."""

    GIVEN = auto()  # Nothing.
    HALF = auto()  # The 16-bit float.
    MIXED = auto()  # The same, except for float32 after the first operand: weights need no half-precision copy.
    WIDE = auto()  # float32, for its range.


@dataclass(frozen=True)
class Draw:
    """A sample's operand: uniform in `[low, high)`, and of the dtype under test unless it names its own."""

    shape: Shape
    low: float = -2
    high: float = 2
    dtype: DType | None = None


class Sample:
    """One row of the table that tests every primitive: its operands, and the primitive's parameters."""

    def __init__(self, *operands: Shape | Draw, **parameters: Any) -> None:
        self.operands = [operand if isinstance(operand, Draw) else Draw(operand) for operand in operands]
        self.parameters = parameters


def as_outputs(result: Any, outputs: Sequence[Spec]) -> list[Array]:
    """What a reference has returned, as arrays of the dtypes of `outputs`."""
    if not isinstance(result, tuple):
        return [np.asarray(result, outputs[0].dtype)]
    return [np.asarray(array, spec.dtype) for array, spec in zip(result, outputs, strict=True)]


@dataclass_transform(frozen_default=True)
class Primitive:
    """An operation with its static parameters, which subclasses declare as fields. Equal primitives compare equal.

    The rules `infer`, `reference` and `decompose` take one argument per input, and return one value, or a tuple if
    there are several outputs. `gradient` takes the output's gradient and the output (tuples if there are several,
    with None for a gradient that nothing gave), then the inputs.
    """

    name: ClassVar[str]
    kind: ClassVar[Kind]
    dtypes: ClassVar[tuple[DType, ...]] = FLOATING
    saves: ClassVar[Saves] = Saves.BOTH
    precision: ClassVar[Precision] = Precision.GIVEN
    slowness: ClassVar[int] = 1
    """Roughly how many simple passes of NumPy `reference` is worth. Eager code turns to a kernel that much sooner."""
    samples: ClassVar[tuple[Sample, ...]] = ()
    sized: ClassVar[tuple[str, ...]] = ()
    """The fields that may hold symbolic sizes. A trace fixes the numbers in all others."""

    _fields: ClassVar[tuple[str, ...]]
    _key: ClassVar[tuple[Any, ...]]

    if TYPE_CHECKING:  # Each subclass gives these the signature that suits it.
        infer: ClassVar[Callable[..., Any]]
        reference: ClassVar[Callable[..., Any]]
        decompose: ClassVar[Callable[..., Any]]
        formula: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name") or re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.__doc__ = cls.__doc__ or cls.name  # Or else `dataclass` makes one up, slowly.
        # One set of methods serves all: generating them for each class would take a third of the import's time.
        dataclass(init=False, repr=False, eq=False)(cls)
        cls._fields = tuple(field.name for field in fields(cls))  # type: ignore[arg-type]

    def __init__(self, *values: Any, **named: Any) -> None:
        names, attributes = self._fields, self.__dict__
        if named or len(values) != len(names):
            values = self._completed(values, named)
        attributes["_key"] = type(self), *values
        for position, name in enumerate(names):
            attributes[name] = values[position]

    def _completed(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """A value for every field: the later ones by name, or else their defaults."""
        later = [named.pop(name) if name in named else getattr(self, name) for name in self._fields[len(values) :]]
        assert len(values) + len(later) + len(named) == len(self._fields), f"{self.name} takes {self._fields}"
        return *values, *later

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to {name} of a primitive")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Primitive) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__qualname__}({parameters})"

    def with_fixed_settings(self) -> "Primitive":
        values = [
            value if name in self.sized else fixed(value)
            for name, value in zip(self._fields, self._key[1:], strict=True)
        ]
        return self if all(map(is_, values, self._key[1:])) else type(self)(*values)

    def __call__(self, first: T, *others: Operand) -> T:
        """Apply this primitive, and return its first output."""
        return first._apply(self, (first, *others))[0]

    def outputs(self, first: T, *others: Operand) -> Sequence[T]:
        """Apply this primitive, and return all its outputs."""
        return first._apply(self, (first, *others))

    def specs(self, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
        """The outputs' specs. Every mistake in the inputs' specs raises here, before any kernel runs."""
        for other in inputs[1:]:
            if other.device != inputs[0].device:
                raise DeviceError(
                    f"{self.name}: {inputs[0]} is on {inputs[0].device} but {other} is on {other.device}. "
                    "Move one with .to(device)."
                )
        result = self.infer(*inputs)
        return (result,) if isinstance(result, Spec) else tuple(result)

    def widens(self, dtypes: Iterable[DType]) -> bool:
        """Whether inputs of these dtypes are converted for the reference: half precision is summed in float32."""
        return not _HALF_PRECISION.isdisjoint(dtypes) and self.kind is not Kind.VIEW

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Spec]) -> list[Array]:
        """The reference's outputs, as arrays of the right dtypes."""
        quietly = quiet_context().run
        if self.widens(map(_dtype_of, inputs)):
            inputs = [quietly(x.astype, float32) if x.dtype in _HALF_PRECISION else x for x in inputs]
        return quietly(as_outputs, quietly(self.reference, *inputs), outputs)

    def _no_gradient(self, *_: Any) -> Gradients:
        if self.name.endswith("_gradient"):
            raise GradientError(f"{self.name.removesuffix('_gradient')} has no second derivative.")
        raise GradientError(f"{self.name} has no gradient. Detach its operands, or call it under no_grad.")

    gradient: ClassVar[Callable[..., Gradients]] = _no_gradient

    def _same_gradient(self, *arguments: Any) -> Gradients:
        return self.gradient(*arguments)

    taped_gradient: ClassVar[Callable[..., Gradients]] = _same_gradient
    """`gradient`, when that is to be differentiated in turn. A rule needs another here if it takes a saved statistic
    for a constant, or has a kink where the true gradient has none."""

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        """Arithmetic operations by the textbook method, whichever method a kernel uses."""
        return 0

    def require(self, condition: bool, problem: str, *operands: Spec) -> None:
        if not condition:
            raise ShapeError(f"{self.name} of {' and '.join(map(str, operands))}: {problem}.")

    def require_factors(self, x: Spec, weight: Spec) -> None:
        """As `require_dtype`, but one may be float32 and the other half precision. The result has the dtype of `x`."""
        mixed = {x.dtype, weight.dtype} - _HALF_PRECISION == {float32}
        self.require_dtype(*((x,) if mixed else (x, weight)))

    def require_dtype(self, *operands: Spec) -> None:
        """The operands must share one of the dtypes that this primitive is defined for."""
        dtype = operands[0].dtype
        if any(operand.dtype != dtype for operand in operands):
            raise DTypeError(f"{self.name} of {' and '.join(map(str, operands))}: the dtypes must be the same.")
        if self.dtypes is not ALL and dtype not in self.dtypes:
            raise DTypeError(
                f"{self.name} of {' and '.join(map(str, operands))}: it is not defined for {dtype}, "
                f"only for {', '.join(map(str, self.dtypes))}."
            )
