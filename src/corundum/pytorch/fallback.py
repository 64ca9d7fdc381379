"""The record of what the back end has left to PyTorch."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

_SHOWN = 5


class FallbackWarning(UserWarning):
    """Part of a model that `torch.compile` gave to corundum runs in PyTorch. The results are right, but slower."""


class Fallback(NamedTuple):
    """An `operator` that stays in PyTorch, the `reason`, and its `source`: the line of the model."""

    operator: str
    reason: str
    source: str

    def __str__(self) -> str:
        return f"{self.operator}: {self.reason}." + (f" At {self.source}" if self.source else "")


_fallbacks: dict[Fallback, None] = {}


def fallbacks() -> list[Fallback]:
    """All that the back end has left to PyTorch in this process, in the order in which it was met."""
    return list(_fallbacks)


def report(found: Iterable[Fallback]) -> None:
    """Record them, and warn of those that are new."""
    if new := [each for each in dict.fromkeys(found) if each not in _fallbacks]:
        _fallbacks.update(dict.fromkeys(new))
        rest = [f"{len(new) - _SHOWN} more, which corundum.pytorch.fallbacks() lists."] * (len(new) > _SHOWN)
        lines = "\n  ".join(["corundum leaves this to PyTorch:", *map(str, new[:_SHOWN]), *rest])
        warnings.warn(lines, FallbackWarning, stacklevel=2)
