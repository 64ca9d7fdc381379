"""Stochastic gradient descent."""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.ops import where
from corundum.optim.optimizer import Optimizer, Parameters, State, counter, decayed, descent_gradient
from corundum.optim.settings import fed, term
from corundum.tensor import Tensor


class Rates(NamedTuple):
    """None leaves a term out of the kernel."""

    lr: Tensor
    momentum: Tensor | None
    dampening: Tensor | None
    weight_decay: Tensor | None
    nesterov: bool
    maximize: bool


class SGD(Optimizer):
    """`v = momentum * v + (1 - dampening) * g`, then `p -= lr * v`, or with `nesterov` `p -= lr * (g + momentum * v)`.

    `g` is the gradient, negated if `maximize`, plus `weight_decay * p`. The first step sets `v = g`.
    """

    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "nesterov": nesterov, "maximize": maximize})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        numbers = self._numbers(settings, "lr", "momentum", "dampening", "weight_decay")
        if settings["nesterov"] and (numbers["dampening"] or not numbers["momentum"]):
            raise ValueError(
                f"{self._name}: nesterov needs a momentum above 0 and no dampening, "
                f"not momentum={numbers['momentum']} and dampening={numbers['dampening']}."
            )
        return settings | numbers

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates(
            lr=fed(group, "lr", dtype),
            momentum=term(group, "momentum", dtype),
            dampening=term(group, "dampening", float64),
            weight_decay=term(group, "weight_decay", dtype),
            nesterov=bool(group["nesterov"]),
            maximize=bool(group["maximize"]),
        )

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        if rates.momentum is None:
            return None, None
        step = None
        if rates.dampening is not None:  # A velocity without a counter was loaded, or made before the dampening.
            step = self._kept(parameter, "step", lambda p: counter(p, int("momentum_buffer" in self.state[p])))
        return self._kept(parameter, "momentum_buffer"), step

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, velocity: Tensor | None, step: Tensor | None) -> None:
        direction = descent_gradient(parameter, grad, rates.weight_decay, rates.maximize)
        if velocity is not None and rates.momentum is not None:
            push = direction
            if step is not None and rates.dampening is not None:  # The first gradient enters whole.
                push = direction * where(step > 0, 1 - rates.dampening, 1).astype(direction.dtype)
                step += 1
            velocity.copy_(decayed(velocity, rates.momentum) + push)
            direction = direction + velocity * rates.momentum if rates.nesterov else velocity
        parameter -= direction * rates.lr
