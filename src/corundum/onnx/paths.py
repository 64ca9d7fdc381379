"""The one symbolic trace that is right at every length, or the reason why there is none.

A trace is known to be right only where its conditions hold. So the module is traced again where each of them breaks,
as in concolic testing. On such a path it must either raise, or compute what the exported trace computes there.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from corundum.ir.spec import Spec
from corundum.ir.symbolic import Guard, describe, example_of
from corundum.jit.export import TracedGraph
from corundum.jit.symbols import Symbols
from corundum.onnx.equivalence import WrongCountError, same_operations, same_results, specialized
from corundum.onnx.graph import FixedLengthError
from corundum.onnx.scope import Condition, ExportScope, Lengths
from corundum.onnx.solver import Solver

Axes: TypeAlias = Sequence[Mapping[int, str]]
"""For each input, the names of its dynamic axes."""
Tracer: TypeAlias = Callable[[Sequence[Spec], Symbols | None], TracedGraph]

_MOST_PATHS = 256
_MOST_ATTEMPTS = 4
_POINTS = 6  # At which the other side of a branch is compared, besides where it was traced.


class PlainNumberError(FixedLengthError):
    """The module works at other lengths, but no one trace shows how."""


@dataclass(eq=False)
class Path:
    """A trace at some lengths, which stands for all that meet its conditions."""

    lengths: Lengths
    scope: ExportScope
    inputs: Sequence[Spec]
    traced: TracedGraph | None
    error: str = ""
    """Why there is no graph."""

    @property
    def guards(self) -> list[Guard]:
        return [condition.guard for condition in self.scope.conditions]

    @cached_property
    def solver(self) -> Solver:
        return Solver(self.lengths)

    def parts_from(self, other: "Path") -> bool:
        """Whether the module's own branches go another way there."""
        return any(condition.by_user for condition in self.broken_at(other.lengths))

    def broken_at(self, lengths: Lengths) -> list[Condition]:
        numbers = self.scope.at(lengths)
        return [condition for condition in self.scope.conditions if not condition.holds(numbers)]


def trace_path(tracer: Tracer, examples: Sequence[Spec], axes: Axes, lengths: Lengths) -> Path:
    symbols = Symbols()
    symbols.scope = scope = ExportScope()
    sizes = {name: length and symbols.size(name, name, length) for name, length in lengths.items()}
    inputs = [
        spec.with_shape([sizes[named[axis]] if axis in named else length for axis, length in enumerate(spec.shape)])
        for spec, named in zip(examples, axes, strict=True)
    ]
    try:
        return Path(lengths, scope, inputs, tracer(inputs, symbols))
    except Exception as symbolic_error:  # Whatever it is, the module gives no result that a file could contradict.
        plain = [spec.with_shape(list(map(example_of, spec.shape))) for spec in inputs]
        try:
            tracer(plain, None)
        except Exception as error:
            shapes = " and ".join(str(list(spec.shape)) for spec in plain)
            return Path(lengths, scope, inputs, None, f"it refuses {shapes} ({str(error).rstrip('.')})")
        raise FixedLengthError(f"it needs plain numbers as sizes ({str(symbolic_error).rstrip('.')})") from None


def general_path(tracer: Tracer, examples: Sequence[Spec], axes: Axes, given: Lengths) -> Path:
    """The path whose graph serves all lengths."""
    paths = _Search(lambda lengths: trace_path(tracer, examples, axes, lengths)).explore(given)
    working = [path for path in paths if path.traced]
    # A path on which fewer sizes happen to be equal has taken fewer shortcuts.
    candidates = sorted((path for path in working if all(path.lengths.values())), key=_equalities)
    if not candidates or not all(_is_free(name, given[name], candidates) for name in given):
        raise FixedLengthError(next((path.error for path in paths if path.error), "it takes no other length"))
    reasons: list[FixedLengthError] = []
    while candidates and len(reasons) < _MOST_ATTEMPTS:
        if (difference := next(_differences(general := candidates.pop(0), working), None)) is None:
            return general
        differing, reason = difference
        reasons.append(reason)
        # The other side of a branch may cover this one, as cutting a long input covers leaving a short one.
        candidates.sort(key=differing.parts_from)
    raise reasons[0]


def _is_free(name: str, given: int, paths: Sequence[Path]) -> bool:
    """A length of 1 proves nothing, as it broadcasts against a fixed one."""
    if any(path.lengths[name] not in (1, given) for path in paths):
        return True
    return any(path.solver.allows_others(name, path.guards) for path in paths)


def _equalities(path: Path) -> int:
    return sum(guard.relation == ("eq" if guard.outcome else "ne") for guard in path.guards)


class _Search:
    """It follows every combination of the module's own branches, and on each of those breaks each of ours once."""

    def __init__(self, trace: Callable[[Lengths], Path]) -> None:
        self._trace = trace
        self._paths: list[Path] = []
        self._broken: set[Hashable] = set()

    def explore(self, given: Lengths) -> list[Path]:
        self._visit({name: max(length, 2) for name, length in given.items()})
        self._visit(given)
        for path in self._paths:  # It grows meanwhile.
            for position, condition in enumerate(path.scope.conditions):
                (self._require_pinned if condition.fixes else self._branch_off)(path, position)
        return self._paths

    def _visit(self, lengths: Lengths) -> None:
        if all(path.lengths != lengths for path in self._paths):
            self._paths.append(self._trace(lengths))

    def _require_pinned(self, path: Path, position: int) -> None:
        """A size may become a plain number only where it can have no other value."""
        *earlier, guard = path.guards[: position + 1]
        if path.traced and path.solver.breaking(guard, earlier, (), 1):
            problem = f"it makes a plain number of {describe(guard.left)}, as range, int and NumPy do"
            raise PlainNumberError(problem, guard.location)

    def _branch_off(self, path: Path, position: int) -> None:
        *earlier, condition = path.scope.conditions[: position + 1]
        branches = [each for each in earlier if each.by_user and not each.fixes]
        key = tuple(each.text for each in (*branches, condition))
        if not condition.by_user and key in self._broken:
            return
        required = branches if condition.by_user else earlier
        for other in self._paths:
            numbers = path.scope.at(other.lengths)
            # One that raised may not have come so far.
            if not condition.holds(numbers) and all(x.holds(numbers) for x in (required if other.traced else earlier)):
                self._broken.add(key)
                return
        least = 0 if condition.by_user else 1  # Our own ways with empty tensors are no branches of the module.
        if lengths := path.solver.breaking(condition.guard, [each.guard for each in required], path.guards, least):
            if len(self._paths) >= _MOST_PATHS:
                raise FixedLengthError("it has too many branches on sizes to follow", condition.guard.location)
            self._broken.add(key)
            self._visit(lengths)


def _differences(general: Path, paths: Sequence[Path]) -> Iterator[tuple[Path, FixedLengthError]]:
    for path in paths:
        broken = general.broken_at(path.lengths)
        branch = next((each for each in broken if each.by_user), None)
        by_user = branch is not None or path.parts_from(general)
        if path is general or (not broken and all(path.lengths.values())):
            continue
        # Two sides of a branch may agree where they meet, and part further on.
        further = path.solver.spread(path.guards, _POINTS) if by_user and all(path.lengths.values()) else []
        for lengths in (path.lengths, *further):
            if not _agree(general, path, lengths, by_user=by_user):
                where = " and ".join(f"{name} is {length}" for name, length in lengths.items())
                line = next((each.guard.location for each in (branch, *broken) if each), None)
                yield path, FixedLengthError(f"it computes something else where {where}", line)


def _agree(general: Path, path: Path, lengths: Lengths, *, by_user: bool) -> bool:
    assert general.traced is not None
    assert path.traced is not None
    expected = specialized(path.traced, path.scope.at(lengths))
    if expected and 0 in lengths.values() and not any(output.value.spec.size for output in expected.graph.outputs):
        return True
    try:
        actual = specialized(general.traced, general.scope.at(lengths))
    except WrongCountError:  # As where a tiny image broadcasts by accident. The file gives no result there.
        return not by_user and _equalities(path) > _equalities(general)
    if expected is None or actual is None:
        return False
    return same_operations(actual, expected) or (not by_user and same_results(actual, expected))
