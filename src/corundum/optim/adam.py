"""Adam (Kingma and Ba, 2015), with AMSGrad (Reddi et al., 2018) and decoupled decay (Loshchilov and Hutter, 2019)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.ops import maximum, sqrt
from corundum.optim.optimizer import Optimizer, Parameters, State, blended, counter, descent_gradient
from corundum.optim.settings import fed, term
from corundum.tensor import Tensor


class Rates(NamedTuple):
    """The first four are float64: `1 - beta` and the bias corrections would lose their digits in float32."""

    lr: Tensor
    beta1: Tensor
    beta2: Tensor
    eps: Tensor
    weight_decay: Tensor | None
    decoupled: bool
    amsgrad: bool
    maximize: bool


class Adam(Optimizer):
    """`p -= lr * m / (sqrt(v) + eps)`, with `m` and `v` unbiased running means of `g` and `g²` that decay by `betas`.

    `g` is the gradient, negated if `maximize`, plus `weight_decay * p`. `amsgrad` divides by the largest `v` so far.
    """

    _moments = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "amsgrad": amsgrad, "maximize": maximize})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("decoupled_weight_decay") and not isinstance(self, AdamW):
            raise ValueError(f"{self._name} adds its weight decay to the gradient. To decouple it, use AdamW.")
        return settings | self._betas(settings) | self._numbers(settings, "lr", "eps", "weight_decay")

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates(
            lr=fed(group, "lr", float64),
            beta1=fed(group, "betas", float64, 0),
            beta2=fed(group, "betas", float64, 1),
            eps=fed(group, "eps", float64),
            weight_decay=term(group, "weight_decay", dtype),
            decoupled=bool(group.get("decoupled_weight_decay")),
            amsgrad=bool(group["amsgrad"]),
            maximize=bool(group["maximize"]),
        )

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return (
            self._kept(parameter, "step", counter),
            self._kept(parameter, "exp_avg"),
            self._kept(parameter, "exp_avg_sq"),
            self._kept(parameter, "max_exp_avg_sq") if rates.amsgrad else None,
        )

    @staticmethod
    def _rule(
        rates: Rates, parameter: Tensor, grad: Tensor, step: Tensor, mean: Tensor, square: Tensor, peak: Tensor | None
    ) -> None:
        grad = descent_gradient(parameter, grad, None if rates.decoupled else rates.weight_decay, rates.maximize)
        step += 1
        # Both bias corrections move into scalars, which leaves each element one root and one division.
        root = sqrt(1 - rates.beta2**step)
        size, eps = (x.astype(grad.dtype) for x in (rates.lr * root / (1 - rates.beta1**step), rates.eps * root))
        mean.copy_(blended(mean, grad, rates.beta1))
        square.copy_(blended(square, grad, rates.beta2, squared=True))
        if peak is not None:
            square = peak.copy_(maximum(peak, square))
        change = mean * size / (sqrt(square) + eps)
        if rates.decoupled and rates.weight_decay is not None:
            change += parameter * (rates.lr.astype(grad.dtype) * rates.weight_decay)
        parameter -= change


class AdamW(Adam):
    """`Adam` whose weight decay stays out of the running means: it is `p -= lr * weight_decay * p`."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return super()._checked(settings) | {"decoupled_weight_decay": True}
