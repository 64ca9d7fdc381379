"""The tape nodes that replays leave. Their gradient rules are replayed in turn."""

from collections.abc import Sequence
from typing import Any

from corundum.ir.graph import Value
from corundum.ir.spec import Spec
from corundum.modes import modes
from corundum.tensor.autograd.tape import GradNode, share_of
from corundum.tensor.tensor import PrimitiveNode, Tensor, gradient_entries, new_tensor

_NO_KEYWORDS: dict[str, Any] = {}


class GradientRule:
    """The `shares` of a recorded node, as a pure function of its outputs' gradients and then of its saved values."""

    def __init__(self, node: GradNode) -> None:
        self._primitive, inputs, outputs = node.saved
        self._specs = [None if isinstance(item, Value) else item for item in (*inputs, *outputs)]
        """Of the values that are not saved."""
        self._wanted = [None if edge is None else spec for edge, spec in zip(node.edges, node.specs, strict=True)]

    def __call__(self, *tensors: Any) -> tuple[Tensor | None, ...]:
        count = len(self._wanted)
        grads, saved = tensors[: len(self._specs) - count], iter(tensors[len(self._specs) - count :])
        values = [next(saved) if spec is None else new_tensor(spec, modes.trace) for spec in self._specs]
        entries = gradient_entries(self._primitive.gradient, grads, values[count:], values[:count])
        return tuple(
            None if spec is None or entry is None else _unlinked(share_of(entry, spec))
            for entry, spec in zip(entries, self._wanted, strict=True)
        )


def _unlinked(share: Tensor) -> Tensor:
    return share if share._origin is None else new_tensor(share._data, share._trace)


class ReplayedNode(PrimitiveNode):
    __slots__ = ("site",)

    site: Any
    """The `Site` of its `GradientRule`."""

    def shares(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        if modes.gradients or modes.trace is not None:
            return super().shares(grads)
        (_, inputs, outputs), tensors = self.saved, list(grads)
        for saved in inputs, outputs:
            if type(saved[0]) is not Spec:
                for data in saved:
                    tensors.append(new_tensor(data, None))  # noqa: PERF401
        return self.site.run(tensors, _NO_KEYWORDS)  # type: ignore[no-any-return]
