"""The record of what the back end has left to PyTorch."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

_SHOWN = 5


class FallbackWarning(UserWarning):
    """Part of a model that `torch.compile` gave to corundum runs in PyTorch. The results are right, but slower.

    One operation stays there if it is a custom operator, if it has complex, sparse or quantised tensors or ones on a
    GPU, or if its result's shape depends on values. So does all that is inside `torch.cond`, activation checkpointing,
    or a `torch.autograd.Function` that needs its gradient. The whole graph stays for `vmap`, `torch.func.grad`,
    forward-mode gradients, or a write to an argument that shares memory with another.

    For a backward pass with `create_graph=True` or with a batch of gradients, PyTorch computes the graph again. That
    raises if it draws random numbers or writes to a tensor.
    """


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
