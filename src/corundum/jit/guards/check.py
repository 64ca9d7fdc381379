"""The check, on every call, that what a function can reach is as the guard builder found it."""

from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from operator import call, is_
from typing import Any

from corundum.backends.cpu.runtime.snapshot import comparer, snapshot
from corundum.jit.guards.findings import Findings
from corundum.jit.guards.tokens import attributes_of, scalar_token
from corundum.tensor.tensor import Tensor


class Signature:
    """A builder's facts, of which there is one object per distinct set, so that keys compare it by identity."""

    def __init__(self, findings: Findings) -> None:
        self.facts = tuple(findings.facts)
        self._anchors, self._number_paths = findings.anchors, findings.number_paths

    @property
    def alive(self) -> bool:
        """False once an object that it knows by id has gone, and another could take that id."""
        return all(anchor() is not None for anchor in self._anchors)

    def changed_numbers(self, earlier: "Signature") -> set[str]:
        """The paths of the numbers that have other values, if nothing else differs."""
        changes = [
            (new, old) for new, old in zip_longest(self.facts, earlier.facts, fillvalue=("", (None,))) if new != old
        ]
        for (path, token), (old_path, old_token) in changes:
            if path != old_path or path not in self._number_paths or token[0] is not old_token[0]:
                return set()
        return {path for (path, _), _ in changes}

    def difference(self, earlier: "Signature") -> str:
        for (path, token), (old_path, old_token) in zip(self.facts, earlier.facts, strict=False):
            if path != old_path:
                return f"{path} is new, or {old_path} is gone"
            if token != old_token:
                return describe_change(path or "the function", old_token, token)
        return "an attribute was added or removed"


def describe_change(path: str, old: Any, new: Any) -> str:
    """In words, how two tokens differ."""
    before, after = _describe(old), _describe(new)
    return f"{path} is another object" if before == after else f"{path} changed from {before} to {after}"


def _describe(token: Any) -> str:
    kind = token[0]
    if not isinstance(kind, type):
        return f"{kind} {token[1]}" if len(token) > 1 else str(kind)
    if kind in (bool, int, str, type(None)):
        return f"{token[1]!r:.40}"
    return token[1] if isinstance(token[1], str) else f"a {kind.__name__}"


class _Checks:
    """The guarded values either of `Versioned` objects, or of all others."""

    def __init__(self, findings: Findings, versioned: bool) -> None:
        self.by_identity = [(each.read, each.value) for each in findings.by_identity if each.versioned == versioned]
        equal = [each for each in findings.by_equality if each.versioned == versioned]
        self.equality_readers, self.equality_values = [each.read for each in equal], [each.value for each in equal]


class Guard:
    """Keeps one builder's findings up to date for as long as only tensors are replaced."""

    def __init__(self, findings: Findings, signature: Signature, arguments: Sequence[Any]) -> None:
        self.signature = signature
        self.arguments = arguments
        self.tensors, self.slots, self._aliased = findings.tensors, findings.slots, findings.aliased
        self.sources, self.objects, self.numbers = findings.sources, findings.objects, findings.numbers
        self.variables = findings.variables
        self._plain, self._versioned = _Checks(findings, False), _Checks(findings, True)
        self._attributes = tuple(findings.versioned)
        self._snapshot: tuple[Any, ...] = ()
        """The values of all attributes of `Versioned` objects, when those were last checked."""
        self._identities: list[Hashable] | None = None

    def identities(self) -> list[Hashable]:
        """Those of the Python objects that it reads, as claims know them."""
        if self._identities is None:
            self._identities = [each for source in self.sources for each in source.identities()]
        return self._identities

    def is_for(self, arguments: Sequence[Any]) -> bool:
        return len(arguments) == len(self.arguments) and (not arguments or all(map(is_, arguments, self.arguments)))

    def holds(self, exactly: bool = False) -> bool:
        """Unless `exactly`, it takes in tensors that have replaced others."""
        if not self._check(self._plain, exactly):
            return False
        if self._attributes and not (self._snapshot and comparer()(self._attributes, self._snapshot)):
            values = snapshot(self._attributes)
            if not self._check(self._versioned, exactly):
                return False
            self._snapshot = values
        return True

    def _check(self, checks: _Checks, exactly: bool) -> bool:
        # First, as lengths keep the other readers within bounds.
        if checks.equality_readers and list(map(call, checks.equality_readers)) != checks.equality_values:
            return False
        try:
            for read, value in checks.by_identity:
                if read() is not value:
                    return not exactly and self._take_in(checks.by_identity)
        except ValueError:  # A closure's variable was deleted.
            return False
        return True

    def _take_in(self, guarded: list[tuple[Callable[[], Any], Any]]) -> bool:
        for position, (read, old) in enumerate(guarded):
            if (new := read()) is not old:
                swaps: list[tuple[Tensor, Tensor]] = []
                if not self._alike(old, new, swaps) or len({id(tensor) for _, tensor in swaps}) < len(swaps):
                    return False
                for gone, tensor in swaps:
                    self.slots[id(tensor)] = slot = self.slots.pop(id(gone))
                    self.tensors[slot] = tensor
                guarded[position] = read, new
        return True

    def _alike(self, old: Any, new: Any, swaps: list[tuple[Tensor, Tensor]]) -> bool:
        """Whether a new builder would find the same facts with `new` as with `old`, given these swaps of tensors."""
        if old is new:
            return True
        if type(old) is not type(new):
            return False
        if isinstance(old, Tensor):
            if attributes_of(old) or attributes_of(new):
                return False
            swaps.append((old, new))
            return self.slots[id(old)] not in self._aliased and id(new) not in self.slots
        if isinstance(old, tuple):
            return len(old) == len(new) and all(self._alike(*pair, swaps) for pair in zip(old, new, strict=True))
        token = scalar_token(old)
        return token is not None and token == scalar_token(new)
