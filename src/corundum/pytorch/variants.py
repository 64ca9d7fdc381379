"""The graphs of an imported model, one for each way in which it can be called, and the choice among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from corundum.jit import outside_trace
from corundum.locks import lock_for
from corundum.modes import unwatched
from corundum.pytorch.errors import UnsupportedModelError
from corundum.pytorch.graph import Graph
from corundum.pytorch.structure import Structure
from corundum.tensor import Tensor

Shapes: TypeAlias = Sequence[Sequence[int]]


class Situation(NamedTuple):
    """All that a model's Python code can see of a call, apart from lengths."""

    arguments: Structure
    """A dict by the names of the parameters."""
    inputs: list[list[Any]]
    """The dtype and the number of axes of each tensor in them."""
    training: str
    """A digit for each module."""
    dtypes: list[str]
    """Those of the weights. A run of equal ones comes once, with its length."""

    def matches(self, known: "Situation") -> bool:
        """As text, 1, 1.0 and True differ, and NaN equals itself."""
        return self[1:] == known[1:] and repr(self.arguments) == repr(known.arguments)

    def difference(self, known: "Situation") -> str:
        if repr(self.arguments) != repr(known.arguments):
            return f"it was imported with the arguments ({_spelled(known)}), and is called with ({_spelled(self)})"
        if self.inputs != known.inputs:
            was, now = (", ".join(f"{dtype} with {ndim} axes" for dtype, ndim in x.inputs) for x in (known, self))
            return f"it was imported for tensors of {was}, and is called with {now}"
        if self.dtypes != known.dtypes:
            return "its weights have other dtypes than when it was imported"
        if len(set(self.training)) > 1:
            return "it was not imported with this mixture of modules in training and in evaluation"
        return f"it was not imported in {'training' if '1' in self.training else 'evaluation'} mode"


def _spelled(situation: Situation) -> str:
    _, _, names, parts = situation.arguments
    return ", ".join(f"{n}={x[1]!r}" if x[0] == "constant" else str(n) for n, x in zip(names, parts, strict=True))


class Variant(NamedTuple):
    situation: Situation
    conditions: Graph
    """From the call's tensors, of which it reads only the shapes, to bools that must all be true."""
    meanings: list[str]
    """Each condition in words."""
    graph: Graph
    """From the call's tensors and then the model's, to the leaves of the result and the new values of `written`."""
    result: Structure
    written: list[int]

    def objection(self, tensors: Sequence[Any]) -> str | None:
        try:
            outcomes = self.conditions(tensors)
        except ZeroDivisionError:
            return "its sizes to be larger"
        return next((meaning for meaning, holds in zip(self.meanings, outcomes, strict=True) if not holds), None)


class Source(Protocol):
    """The PyTorch model's code, without its weights. Only the process that imported the model has it."""

    def capture(self, situation: Situation, shapes: Shapes) -> Variant: ...
    def complete(self, variants: "Variants") -> None:
        """Add those that calls like the earlier ones may need."""


class Variants:
    """It only grows, and an answer never changes. It has slots, so that a compiled step's guards do not walk it."""

    __slots__ = ("__weakref__", "known", "name", "source")

    def __init__(self, name: str, known: list[Variant]) -> None:
        self.name, self.known = name, known
        self.source: Source | None = None

    def find(self, situation: Situation, tensors: Sequence[Any]) -> Variant | None:
        return next((x for x in self.known if situation.matches(x.situation) and x.objection(tensors) is None), None)

    def select(self, situation: Situation, tensors: Sequence[Tensor], shapes: Shapes) -> Variant:
        """`shapes` are those of the tensors, in plain numbers."""
        with unwatched():
            if (found := self.find(situation, tensors)) is None and self.source is not None:
                with lock_for(self), outside_trace():
                    self.known = [*self.known, self.source.capture(situation, shapes)]
                found = self.find(situation, tensors)  # So that a trace gets the guards.
        if found is None:
            raise UnsupportedModelError(
                f"{self.name} cannot take this call, as {self._reason(situation, tensors, shapes)}. "
                "Import it again where PyTorch is installed, and make such a call before saving it."
            )
        return found

    def _reason(self, situation: Situation, tensors: Sequence[Tensor], shapes: Shapes) -> str:
        for variant in self.known:
            if situation.matches(variant.situation):
                return f"it needs {variant.objection(tensors)}, and the shapes are {[list(x) for x in shapes]}"
        nearest = max(self.known, key=lambda x: [a == b for a, b in zip(x.situation, situation, strict=True)])
        return situation.difference(nearest.situation)

    def completed(self) -> list[Variant]:
        """For a copy that will have no source."""
        if self.source is not None:
            with lock_for(self):
                self.source.complete(self)
        return self.known

    def __deepcopy__(self, _: object) -> "Variants":
        return self

    def __reduce__(self) -> Any:
        return Variants, (self.name, self.completed())
