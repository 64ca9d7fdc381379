"""RMSprop (Tieleman and Hinton, 2012), and its centred form (Graves, 2013)."""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.ops import maximum, sqrt
from corundum.optim.optimizer import Optimizer, Parameters, State, blended, counter, decayed, descent_gradient
from corundum.optim.settings import fed, term
from corundum.tensor import Tensor


class Rates(NamedTuple):
    lr: Tensor
    alpha: Tensor
    eps: Tensor
    weight_decay: Tensor | None
    momentum: Tensor | None
    centered: bool
    maximize: bool


class RMSprop(Optimizer):
    """`b = momentum * b + g / (sqrt(v) + eps)`, then `p -= lr * b`. `v`, the mean of `g²`, decays by `alpha`.

    `g` is the gradient, negated if `maximize`, plus `weight_decay * p`. If `centered`, `v` is the running variance.
    """

    _moments = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**numbers, "centered": centered, "maximize": maximize})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        numbers = self._numbers(settings, "lr", "eps", "weight_decay", "momentum")
        return settings | numbers | self._numbers(settings, "alpha", below=1)

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates(
            lr=fed(group, "lr", dtype),
            alpha=fed(group, "alpha", float64),
            eps=fed(group, "eps", dtype),
            weight_decay=term(group, "weight_decay", dtype),
            momentum=term(group, "momentum", dtype),
            centered=bool(group["centered"]),
            maximize=bool(group["maximize"]),
        )

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return (
            self._kept(parameter, "step", counter),  # The rule needs none, but PyTorch's state has one.
            self._kept(parameter, "square_avg"),
            self._kept(parameter, "grad_avg") if rates.centered else None,
            None if rates.momentum is None else self._kept(parameter, "momentum_buffer"),
        )

    @staticmethod
    def _rule(
        rates: Rates,
        parameter: Tensor,
        grad: Tensor,
        step: Tensor,
        square: Tensor,
        mean: Tensor | None,
        velocity: Tensor | None,
    ) -> None:
        grad = descent_gradient(parameter, grad, rates.weight_decay, rates.maximize)
        step += 1
        spread = square.copy_(blended(square, grad, rates.alpha, squared=True))
        if mean is not None:
            mean.copy_(blended(mean, grad, rates.alpha))
            spread = maximum(square - mean * mean, 0)  # Rounding makes the variance of a steady gradient negative.
        direction = grad / (sqrt(spread) + rates.eps)
        if velocity is not None and rates.momentum is not None:
            direction = velocity.copy_(decayed(velocity, rates.momentum) + direction)
        parameter -= direction * rates.lr
