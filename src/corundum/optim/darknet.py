"""Darknet's update rule."""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType
from corundum.jit import Hyperparameters
from corundum.optim.optimizer import Optimizer, Parameters, State, decayed, descent_gradient
from corundum.optim.settings import fed
from corundum.tensor import Tensor


class Rates(NamedTuple):
    lr: Tensor
    momentum: Tensor
    weight_decay: Tensor
    batch: Tensor
    loss_scale: Tensor


class DarknetSGD(Optimizer):
    """For a loss that is summed over `batch` samples and multiplied by `loss_scale`:

        u -= g / loss_scale
        u -= weight_decay * batch * p    (only if p has two or more axes)
        p += lr / batch * u
        u *= momentum

    The state `updates` is `u`, as in Darknet's buffers. Darknet divides that by the loss scale too; this does not.

    For a recurrent network, `batch` is the number of sequences times their steps.
    """

    _moments = ("updates",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        *,
        batch: float = 1,
        loss_scale: float = 1,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "batch": batch, "loss_scale": loss_scale})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        numbers = self._numbers(settings, *Rates._fields)
        for name in ("batch", "loss_scale"):
            if not numbers[name]:
                raise ValueError(f"{self._name}: {name} must be above 0.")
        return settings | numbers

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates._make(fed(group, name, dtype) for name in Rates._fields)

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return (self._kept(parameter, "updates"),)

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, updates: Tensor) -> None:
        decay = rates.weight_decay * rates.batch if parameter.ndim > 1 else None
        total = updates - descent_gradient(parameter, grad * (1 / rates.loss_scale), decay)
        parameter += total * (rates.lr / rates.batch)
        updates.copy_(decayed(total, rates.momentum))
