"""LAMB (You et al., 2020), for large batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.ops import maximum, minimum, sqrt, where
from corundum.optim.optimizer import Optimizer, Parameters, State, blended, counter, descent_gradient
from corundum.optim.settings import fed, term
from corundum.primitives.checks import OptimizationBarrier
from corundum.primitives.reductions import sum_of_squares
from corundum.tensor import Tensor

_BOUNDS = ("lower_bound", "upper_bound")


class Rates(NamedTuple):
    lr: Tensor
    beta1: Tensor
    beta2: Tensor
    eps: Tensor
    weight_decay: Tensor | None
    lower_bound: Tensor | None
    upper_bound: Tensor | None
    bias_correction: bool


class LAMB(Optimizer):
    """`p -= lr * |p| / |u| * u`, with `u = m / (sqrt(v) + eps) + weight_decay * p` from Adam's running means.

    As in MXNet, the norm `|p|` is held within the bounds, and the ratio is 1 if either norm is 0.
    """

    _moments = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
        super().__init__(params, {**numbers, **bounds, "bias_correction": bias_correction})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        bounds = self._numbers(settings, *(name for name in _BOUNDS if settings[name] is not None))
        lower, upper = bounds.get("lower_bound", 0), bounds.get("upper_bound")
        if upper is not None and (upper < lower or not upper):
            raise ValueError(f"{self._name}: upper_bound must be above 0 and at least lower_bound, not {upper}.")
        return settings | bounds | self._betas(settings) | self._numbers(settings, "lr", "eps", "weight_decay")

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates(
            lr=fed(group, "lr", float64),
            beta1=fed(group, "betas", float64, 0),
            beta2=fed(group, "betas", float64, 1),
            eps=fed(group, "eps", dtype),
            weight_decay=term(group, "weight_decay", dtype),
            lower_bound=term(group, "lower_bound", float64),
            upper_bound=term(group, "upper_bound", float64),
            bias_correction=bool(group["bias_correction"]),
        )

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return self._kept(parameter, "step", counter), *(self._kept(parameter, name) for name in self._moments)

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, step: Tensor, mean: Tensor, square: Tensor) -> None:
        step += 1
        # The norms' pass writes nothing, and the update computes all again: keeping it would cost three copies.
        *_, direction = _advanced(rates, step, *map(OptimizationBarrier(), (parameter, grad, mean, square)))
        size, length = _norm(parameter), _norm(direction)
        size = size if rates.lower_bound is None else maximum(size, rates.lower_bound)
        size = size if rates.upper_bound is None else minimum(size, rates.upper_bound)
        trust = where((size == 0) | (length == 0), 1, size / length)
        new_mean, new_square, direction = _advanced(rates, step, parameter, grad, mean, square)
        mean.copy_(new_mean)
        square.copy_(new_square)
        parameter -= direction * (rates.lr * trust).astype(direction.dtype)


def _advanced(
    rates: Rates, step: Tensor, parameter: Tensor, grad: Tensor, mean: Tensor, square: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The next running means, and the direction that they give."""
    grad = descent_gradient(parameter, grad)
    mean, square = blended(mean, grad, rates.beta1), blended(square, grad, rates.beta2, squared=True)
    if rates.bias_correction:
        unbias1, unbias2 = ((1 / (1 - beta**step)).astype(grad.dtype) for beta in (rates.beta1, rates.beta2))
        direction = mean * unbias1 / (sqrt(square * unbias2) + rates.eps)
    else:
        direction = mean / (sqrt(square) + rates.eps)
    return mean, square, direction if rates.weight_decay is None else direction + parameter * rates.weight_decay


def _norm(x: Tensor) -> Tensor:
    return sqrt(sum_of_squares(x))
