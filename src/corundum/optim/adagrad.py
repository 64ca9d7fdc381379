"""Adagrad (Duchi et al., 2011), and Adadelta (Zeiler, 2012), which forgets old gradients."""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.ops import sqrt
from corundum.optim.optimizer import Optimizer, Parameters, State, blended, counter, descent_gradient, moment
from corundum.optim.settings import fed, term
from corundum.tensor import Tensor


class Rates(NamedTuple):
    lr: Tensor
    decay: Tensor
    """Adagrad's `lr_decay`, or Adadelta's `rho`, in float64."""
    eps: Tensor
    weight_decay: Tensor | None
    maximize: bool


def _rates(group: Hyperparameters, dtype: DType, decay: str) -> Rates:
    lr, eps = fed(group, "lr", dtype), fed(group, "eps", dtype)
    return Rates(lr, fed(group, decay, float64), eps, term(group, "weight_decay", dtype), bool(group["maximize"]))


class Adagrad(Optimizer):
    """`p -= lr / (1 + earlier steps * lr_decay) * g / (sqrt(s) + eps)`, where `s` is the sum of all `g²` so far."""

    _moments = ("sum",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(
            params, numbers | {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        )

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | self._numbers(settings, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return _rates(group, dtype, "lr_decay")

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        start = self.defaults["initial_accumulator_value"]  # As in PyTorch, a group cannot have its own.
        return self._kept(parameter, "step", counter), self._kept(parameter, "sum", lambda x: moment(x).fill_(start))

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, step: Tensor, total: Tensor) -> None:
        grad = descent_gradient(parameter, grad, rates.weight_decay, rates.maximize)
        size = (rates.lr / (1 + rates.decay * step)).astype(grad.dtype)
        step += 1
        total += grad * grad
        parameter -= grad * size / (sqrt(total) + rates.eps)


class Adadelta(Optimizer):
    """`p -= lr * d`, with `d = g * sqrt((u + eps) / (v + eps))`. `u` and `v` are running means of `d²` and `g²`."""

    _moments = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | self._numbers(settings, "lr", "eps", "weight_decay") | self._numbers(settings, "rho", below=1)

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return _rates(group, dtype, "rho")

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return self._kept(parameter, "step", counter), *(self._kept(parameter, name) for name in self._moments)

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, step: Tensor, square: Tensor, moves: Tensor) -> None:
        grad = descent_gradient(parameter, grad, rates.weight_decay, rates.maximize)
        step += 1
        square.copy_(blended(square, grad, rates.decay, squared=True))
        move = grad * sqrt((moves + rates.eps) / (square + rates.eps))
        moves.copy_(blended(moves, move, rates.decay, squared=True))
        parameter -= move * rates.lr
