"""Batch norm inside a recurrence, as Darknet has it."""

from collections.abc import Sequence
from math import inf, sqrt
from typing import Any

from corundum.checks import require_fraction
from corundum.ir.dtypes import float64
from corundum.ir.errors import ShapeError
from corundum.nn import init
from corundum.nn.functional.dense import linear
from corundum.nn.functional.image_indexing import indices, table
from corundum.nn.modules.recurrent import RecurrentLayers, recur, rows_of
from corundum.nn.parameter import blank
from corundum.primitives.nn.cells import Cell
from corundum.primitives.nn.normalization import Normalize, Standardize
from corundum.tensor import Tensor, no_grad


class BatchNormRecurrentLayers(RecurrentLayers):
    """Layers of any cell whose projections, with `batch_norm`, are normalised at each step, before the bias."""

    def __init__(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        stateful: bool = False,
        device: str | None = None,
        dtype: Any = None,
        *,
        batch_norm: bool,
        momentum: float,
        eps: float = 1e-5,
    ) -> None:
        require_fraction(type(self).__name__, "momentum", momentum)
        if not 0 <= eps < inf:
            raise ValueError(f"{type(self).__name__}: eps must be finite and not negative, and is {eps}.")
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, stateful
        super().__init__(cell, *shared, device, dtype)
        self.batch_norm, self.momentum, self.eps = bool(batch_norm), momentum, eps
        rows = (cell.gates * self.hidden_size,)
        for side in self._sides() if batch_norm else ():
            self.register_parameter(f"scale_{side}", blank(rows, device, dtype))
            for name in ("running_mean", "running_var"):
                self.register_buffer(f"{name}_{side}", blank(rows, device, dtype).detach())
        self.reset_parameters()

    def _sides(self) -> list[str]:
        """The suffixes of the keys of each weight, such as `ih_l0`."""
        directions = [direction for layer in range(self.num_layers) for direction in self._directions(layer)]
        return [f"{side}_{direction}" for direction in directions for side in ("ih", "hh")]

    def reset_parameters(self) -> None:
        """Give the parameters and the running statistics new first values."""
        super().reset_parameters()
        for side in self._sides() if self.batch_norm else ():
            for name, value in (("scale", 1), ("running_mean", 0), ("running_var", 1)):
                init.constant_(getattr(self, f"{name}_{side}"), value)

    def _operands(self, direction: str, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With running statistics the norm is a fixed scale and shift, so the recurrent weight and bias can take it."""
        if not self.batch_norm:
            return super()._operands(direction, x)
        projections = linear(rows_of(x), getattr(self, f"weight_ih_{direction}"))

        def norm(side: str) -> list[Tensor]:
            own = [self._wide(f"{name}_{side}", projections) for name in ("running_mean", "running_var", "scale")]
            return [*own, self._bias(side, projections)]

        standardize, (mean, variance, scale, bias) = Standardize(self.eps), norm(f"hh_{direction}")
        gain = standardize.scale(variance) * scale
        weight = self._wide(f"weight_hh_{direction}", projections) * gain[:, None]
        return standardize(projections, *norm(f"ih_{direction}")), weight, bias - mean * gain

    def _recur(self, direction: str, x: Tensor, state: Tensor, lengths: Tensor | None) -> Sequence[Tensor]:
        if not (self.batch_norm and self.training):
            return super()._recur(direction, x, state, lengths)
        batch_axis, of_input, of_state = int(not self.batch_first), f"ih_{direction}", f"hh_{direction}"
        batch, steps = x.shape[batch_axis], x.shape[1 - batch_axis]
        if batch < 2:
            raise ShapeError(f"batch_norm needs two samples or more to find a variance, and has {batch}. Try eval().")
        if lengths is not None:
            raise ValueError(
                f"{type(self).__name__}: batch_norm takes no lengths in training, "
                "as each step needs the whole batch's statistics."
            )
        projections = linear(rows_of(x), getattr(self, f"weight_{of_input}"))
        rows, bessel = projections.shape[1], batch / (batch - 1)
        # Normalize divides by the biased variance. Its epsilon and its scale make up for that.
        affine = self._wide(f"scale_{of_input}", projections) / sqrt(bessel), self._bias(of_input, projections)
        normalize = Normalize((batch_axis,), self.eps / bessel)
        projected, mean, variance = normalize.outputs(projections.reshape((*x.shape[:2], rows)), *affine)
        weight, scale = (self._wide(f"{name}_{of_state}", projections) for name in ("weight", "scale"))
        recurrence = self._recurrence(direction, self.eps)
        outputs = recur(recurrence, projected, state, weight, self._bias(of_state, projections), scale)
        with no_grad():
            self._roll(of_input, mean.reshape((steps, rows)), variance.reshape((steps, rows)) * bessel)
            self._roll(of_state, *outputs[-2:])
        return outputs[:2]

    def _roll(self, side: str, *statistics: Tensor) -> None:
        """Move the running mean and variance toward each step's, `[steps, rows]`, as if one step after the other."""
        steps, kept = statistics[0].shape[0], 1 - self.momentum
        ages = indices(steps, statistics[0], kept).astype(float64)[:: 1 if side.endswith("reverse") else -1, None]
        shares = table(self.momentum * kept**ages, statistics[0])
        for name, statistic in zip(("running_mean", "running_var"), statistics, strict=True):
            average = self._wide(f"{name}_{side}", statistic) * kept**steps + (statistic * shares).sum(0)
            getattr(self, f"{name}_{side}").copy_(average)
