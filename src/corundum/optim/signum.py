"""Descent by signs alone (Bernstein et al., 2018), with MXNet's formulas and defaults."""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.ops import sign
from corundum.optim.optimizer import Optimizer, Parameters, State, blended, descent_gradient
from corundum.optim.settings import fed, term
from corundum.tensor import Tensor


class Rates(NamedTuple):
    lr: Tensor
    momentum: Tensor | None
    weight_decay: Tensor | None
    decoupled_decay: Tensor | None


class Signum(Optimizer):
    """`m = momentum * m + (1 - momentum) * (g + weight_decay * p)`, then `p -= lr * (sign(m) + decoupled_decay * p)`.

    With no momentum it is `SignSGD`, whose weight decay is decoupled too.

    `decoupled_decay` is MXNet's `wd_lh`.
    """

    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.01,
        momentum: float = 0.9,
        weight_decay: float = 0,
        *,
        decoupled_decay: float = 0,
    ) -> None:
        decays = {"weight_decay": weight_decay, "decoupled_decay": decoupled_decay}
        super().__init__(params, {"lr": lr, "momentum": momentum, **decays})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        numbers = self._numbers(settings, "lr", "weight_decay", "decoupled_decay")
        return settings | numbers | self._numbers(settings, "momentum", below=1)

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        decays = term(group, "weight_decay", dtype), term(group, "decoupled_decay", dtype)
        return Rates(fed(group, "lr", dtype), term(group, "momentum", float64), *decays)

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return (None if rates.momentum is None else self._kept(parameter, "momentum_buffer"),)

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, mean: Tensor | None) -> None:
        if mean is None or rates.momentum is None:
            direction = descent_gradient(parameter, sign(grad), rates.weight_decay)
        else:
            grad = descent_gradient(parameter, grad, rates.weight_decay)
            direction = sign(mean.copy_(blended(mean, grad, rates.momentum)))
        parameter -= descent_gradient(parameter, direction, rates.decoupled_decay) * rates.lr


class SignSGD(Signum):
    """`p -= lr * (sign(g) + weight_decay * p)`."""

    def __init__(self, params: Parameters, lr: float = 0.01, weight_decay: float = 0) -> None:
        super().__init__(params, lr, 0, weight_decay)
