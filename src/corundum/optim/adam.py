"""Adam (Kingma and Ba, 2015), and its AMSGrad variant (Reddi et al., 2018)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.ops import maximum, sqrt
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
    """The first four are float64: `1 - beta` and the bias corrections would lose their digits in float32."""

    lr: Tensor
    beta1: Tensor
    beta2: Tensor
    eps: Tensor
    weight_decay: Tensor | None
    maximize: bool


@compile
def adam_update(
    parameter: Tensor, grad: Tensor, step: Tensor, mean: Tensor, square: Tensor, peak: Tensor | None, rates: Rates
) -> None:
    grad = descent_gradient(parameter, grad, rates.weight_decay, rates.maximize)
    step += 1
    # Both bias corrections move into scalars, which leaves each element one root and one division.
    root = sqrt(1 - rates.beta2**step)
    scalars = rates.lr * root / (1 - rates.beta1**step), rates.eps * root, 1 - rates.beta1, 1 - rates.beta2
    size, eps, news1, news2 = (scalar.astype(grad.dtype) for scalar in scalars)
    mean += (grad - mean) * news1
    square.copy_(square * rates.beta2.astype(grad.dtype) + grad * news2 * grad)
    if peak is not None:
        square = peak.copy_(maximum(peak, square))
    parameter -= mean * size / (sqrt(square) + eps)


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
        super().__init__(params, self._checked({**numbers, "amsgrad": amsgrad, "maximize": maximize}))

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        betas = settings["betas"]
        if not isinstance(betas, Sequence) or len(betas) != 2:
            raise ValueError(f"{self._name}: betas must be two numbers, not {betas!r}.")
        if settings.get("decoupled_weight_decay"):  # As in the state dict of PyTorch's AdamW.
            raise ValueError(f"{self._name} adds its weight decay to the gradient, and cannot decouple it.")
        numbers = {name: self._number(name, settings[name]) for name in ("lr", "eps", "weight_decay")}
        return settings | numbers | {"betas": tuple(self._number("each of betas", beta, below=1) for beta in betas)}

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        lr, beta1, beta2, eps = (group.fed(setting, float64) for setting in (learning_rate, _beta1, _beta2, _eps))
        decay = group.fed(weight_decay, dtype) if group.guarded(decays) else None
        return Rates(lr, beta1, beta2, eps, decay, bool(group["maximize"]))

    def _update(self, parameter: Tensor, grad: Tensor, group: Hyperparameters, rates: Rates) -> None:
        step = self._kept(parameter, "step", counter)
        mean, square = self._kept(parameter, "exp_avg", moment), self._kept(parameter, "exp_avg_sq", moment)
        peak = self._kept(parameter, "max_exp_avg_sq", moment) if group["amsgrad"] else None
        adam_update(parameter, grad, step, mean, square, peak, rates)


def _beta1(group: Hyperparameters) -> float:
    return float(group["betas"][0])


def _beta2(group: Hyperparameters) -> float:
    return float(group["betas"][1])


def _eps(group: Hyperparameters) -> float:
    return float(group["eps"])
