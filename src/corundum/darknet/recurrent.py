"""The recurrent layers. Each maps `[steps, batch, inputs]` to `[steps, batch, outputs]`, and carries its state."""

from typing import NamedTuple

from corundum import nn
from corundum.darknet.layers import MOMENTUM, Connected, WeightedLayer, WeightsBlock, initialize
from corundum.ir.errors import ShapeError
from corundum.nn.modules.recurrent import rows_of
from corundum.nn.modules.recurrent_batch_norm import BatchNormRecurrentLayers
from corundum.ops import concat, stack, unstack, zeros
from corundum.primitives.nn.cells import Lstm
from corundum.tensor import Tensor


class StatefulLayer(WeightedLayer):
    def reset_state(self) -> None:
        raise NotImplementedError


class FileOrder(NamedTuple):
    """Of a gated layer's connected sub-layers: for each side in turn, each gate by its number in the native layer."""

    sides: tuple[str, str]
    gates: tuple[int, ...]


class Gated(StatefulLayer):
    def __init__(self, cells: BatchNormRecurrentLayers, order: FileOrder) -> None:
        super().__init__()
        self.cells, self.order = cells, order

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.cells(x)[0]
        return hidden

    def reset_state(self) -> None:
        self.cells.reset_state()

    def blocks(self) -> list[WeightsBlock]:
        names = ("bias", "weight", "scale", "running_mean", "running_var")[: 5 if self.cells.batch_norm else 2]
        units = self.cells.hidden_size
        return [
            WeightsBlock(
                getattr(self.cells, f"{name}_{side}_l0"), slice(gate * units, (gate + 1) * units), name == "weight"
            )
            for side in self.order.sides
            for gate in self.order.gates
            for name in names
        ]


class GRULayer(Gated):
    def __init__(self, inputs: int, outputs: int, batch_norm: bool, tanh: bool, fork: str) -> None:
        cells = nn.GRU.darknet(inputs, outputs, batch_norm=batch_norm, candidate="tanh" if tanh else "sigmoid")
        for side in ("ih", "hh") if batch_norm else ():  # From Darknet's zero, an untrained layer would saturate.
            nn.init.ones_(getattr(cells, f"running_var_{side}_l0"))
        super().__init__(cells, FileOrder(("hh", "ih") if fork == "pjreddie" else ("ih", "hh"), (1, 0, 2)))


class LSTMLayer(Gated):
    def __init__(self, inputs: int, outputs: int, batch_norm: bool, fork: str) -> None:
        cells = BatchNormRecurrentLayers(
            Lstm(), inputs, outputs, stateful=True, batch_norm=batch_norm, momentum=MOMENTUM
        )
        for side in ("ih", "hh"):
            initialize(getattr(cells, f"weight_{side}_l0"), getattr(cells, f"bias_{side}_l0"))
        super().__init__(cells, FileOrder(("hh", "ih"), (0, 1, 3, 2) if fork == "pjreddie" else (1, 0, 2, 3)))


class RNNLayer(StatefulLayer):
    """`h = f(input(x)) + g(loop(h))`, plus the old `h` with `shortcut`. The result is `f(output(h))`.

    No native cell has an activation on each term, so a trace holds every step.
    """

    _carried: Tensor | None

    def __init__(
        self, inputs: int, hidden: int, outputs: int, batch_norm: bool, activations: tuple[str, str], shortcut: bool
    ) -> None:
        super().__init__()
        self.hidden, self.shortcut = hidden, shortcut
        self.input = Connected((inputs,), hidden, batch_norm, activations[0])
        self.loop = Connected((hidden,), hidden, batch_norm, activations[1])
        self.output = Connected((hidden,), outputs, batch_norm, activations[0])
        self.register_buffer("_carried", None, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, state = x.shape[1], self._carried
        if state is None:
            state = zeros((batch, self.hidden), dtype=x.dtype, device=x.device)
        elif state.shape[0] != batch:
            raise ShapeError(f"it has the state of {state.shape[0]} samples, not of {batch}. Call reset_state() first.")
        states = []
        for term in unstack(self._each_step(self.input, x)):
            terms = term + self.loop(state)
            states.append(state := terms + state if self.shortcut else terms)
        self._carried = state.detach()
        return self._each_step(self.output, stack(states))

    def _each_step(self, layer: Connected, x: Tensor) -> Tensor:
        """One matrix multiplication serves all steps, unless each is to be normalised by its own statistics."""
        apart = layer.norm is not None and layer.training
        rows = concat([layer(step) for step in unstack(x)]) if apart else layer(rows_of(x))
        return rows.reshape((*x.shape[:2], rows.shape[1]))

    def reset_state(self) -> None:
        self._carried = None

    def blocks(self) -> list[WeightsBlock]:
        return [*self.input.blocks(), *self.loop.blocks(), *self.output.blocks()]
