"""Stochastic gradient descent."""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType
from corundum.ops import where
from corundum.optim.optimizer import (
    Optimizer,
    Parameters,
    counter,
    decays,
    descent_gradient,
    learning_rate,
    moment,
    weight_decay,
)
from corundum.tensor import Hyperparameters, Tensor, compile


class Rates(NamedTuple):
    """None leaves a term out of the kernel."""

    lr: Tensor
    momentum: Tensor | None
    undamped: Tensor | None
    weight_decay: Tensor | None
    nesterov: bool
    maximize: bool


@compile
def sgd_update(parameter: Tensor, grad: Tensor, velocity: Tensor | None, step: Tensor | None, rates: Rates) -> None:
    direction = descent_gradient(parameter, grad, rates.weight_decay, rates.maximize)
    if velocity is not None and rates.momentum is not None:
        push = direction
        if step is not None and rates.undamped is not None:
            push = direction * where(step > 0, rates.undamped, 1)  # The first gradient enters whole.
            step += 1
        velocity.copy_(velocity * rates.momentum + push)
        direction = direction + velocity * rates.momentum if rates.nesterov else velocity
    parameter -= direction * rates.lr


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
        super().__init__(params, self._checked({**numbers, "nesterov": nesterov, "maximize": maximize}))

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        numbers = {name: self._number(name, settings[name]) for name in ("lr", "momentum", "dampening", "weight_decay")}
        if settings["nesterov"] and (numbers["dampening"] or not numbers["momentum"]):
            raise ValueError(
                f"{self._name}: nesterov needs a momentum above 0 and no dampening, "
                f"not momentum={numbers['momentum']} and dampening={numbers['dampening']}."
            )
        return settings | numbers

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates(
            lr=group.fed(learning_rate, dtype),
            momentum=group.fed(_momentum, dtype) if group.guarded(_has_momentum) else None,
            undamped=group.fed(_undamped, dtype) if group.guarded(_is_damped) else None,
            weight_decay=group.fed(weight_decay, dtype) if group.guarded(decays) else None,
            nesterov=bool(group["nesterov"]),
            maximize=bool(group["maximize"]),
        )

    def _update(self, parameter: Tensor, grad: Tensor, group: Hyperparameters, rates: Rates) -> None:
        velocity = step = None
        if rates.momentum is not None:
            if rates.undamped is not None:  # A velocity without a counter was loaded, or made before the dampening.
                step = self._kept(parameter, "step", lambda p: counter(p, int("momentum_buffer" in self.state[p])))
            velocity = self._kept(parameter, "momentum_buffer", moment)
        sgd_update(parameter, grad, velocity, step, rates)


def _momentum(group: Hyperparameters) -> float:
    return float(group["momentum"])


def _has_momentum(group: Hyperparameters) -> bool:
    return _momentum(group) != 0


def _undamped(group: Hyperparameters) -> float:
    return 1 - float(group["dampening"])


def _is_damped(group: Hyperparameters) -> bool:
    return _undamped(group) != 1
