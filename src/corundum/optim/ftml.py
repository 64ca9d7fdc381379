"""Follow the Moving Leader.

Its state is divided by the learning rate, so a step at the rate 0, with which a warm-up may start, changes nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from corundum.ir.dtypes import DType, float64
from corundum.jit import Hyperparameters
from corundum.jit.conditional import only_if
from corundum.ops import sqrt
from corundum.optim.optimizer import Optimizer, Parameters, State, blended, counter, descent_gradient
from corundum.optim.settings import fed, term
from corundum.tensor import Tensor


class Rates(NamedTuple):
    lr: Tensor
    beta1: Tensor
    beta2: Tensor
    eps: Tensor
    weight_decay: Tensor | None


class FTML(Optimizer):
    """Follow the moving leader (Zheng and Kwok, 2017), with MXNet's formula and defaults. At step `t`:

    g = gradient + weight_decay * p
    v = beta2 * v + (1 - beta2) * g²
    d' = (1 - beta1^t) / lr * (sqrt(v / (1 - beta2^t)) + eps)
    z = beta1 * z + (1 - beta1) * g - (d' - beta1 * d) * p
    p, d = -z / d', d'

    At `lr=0` the parameter and its state stay as they are.
    """

    _moments = ("d", "v", "z")

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.0025,
        betas: Sequence[float] = (0.6, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | self._betas(settings) | self._numbers(settings, "lr", "eps", "weight_decay")

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        beta1, beta2 = (fed(group, "betas", float64, part) for part in (0, 1))
        lr, eps = fed(group, "lr", float64), fed(group, "eps", dtype)
        return Rates(lr, beta1, beta2, eps, term(group, "weight_decay", dtype))

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return self._kept(parameter, "step", counter), *(self._kept(parameter, name) for name in self._moments)

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, step: Tensor, d: Tensor, v: Tensor, z: Tensor) -> None:
        def update() -> None:
            g = descent_gradient(parameter, grad, rates.weight_decay)
            step.copy_(step + 1)
            scalars = (1 - rates.beta1**step) / rates.lr, 1 / (1 - rates.beta2**step), rates.beta1
            size, unbias, beta1 = (scalar.astype(g.dtype) for scalar in scalars)
            v.copy_(blended(v, g, rates.beta2, squared=True))
            latest = (sqrt(v * unbias) + rates.eps) * size
            z.copy_(blended(z, g, rates.beta1) - (latest - d * beta1) * parameter)
            d.copy_(latest)
            parameter.copy_(-z / d)

        only_if(rates.lr != 0, update)
