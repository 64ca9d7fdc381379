"""Follow the Regularised Leader.

Its state is divided by the learning rate, so a step at the rate 0, with which a warm-up may start, changes nothing.
"""

from typing import Any, NamedTuple

from corundum.ir.dtypes import DType
from corundum.jit import Hyperparameters
from corundum.jit.conditional import only_if
from corundum.ops import sign, sqrt, where
from corundum.optim.optimizer import Optimizer, Parameters, State, descent_gradient
from corundum.optim.settings import fed
from corundum.tensor import Tensor


class Rates(NamedTuple):
    lr: Tensor
    l1: Tensor
    beta: Tensor
    weight_decay: Tensor


class FTRL(Optimizer):
    """Follow the regularised leader (McMahan et al., 2013), with MXNet's formula and defaults. `l1` gives exact zeros.

    z += g - (sqrt(n + g²) - sqrt(n)) * p / lr
    n += g²
    p = (sign(z) * l1 - z) / ((beta + sqrt(n)) / lr + weight_decay) where |z| > l1, and elsewhere 0

    `l1` is MXNet's `lamda1`. At `lr=0` the parameter and its state stay as they are.
    """

    _moments = ("z", "n")

    def __init__(
        self, params: Parameters, lr: float = 0.1, *, l1: float = 0.01, beta: float = 1.0, weight_decay: float = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "l1": l1, "beta": beta, "weight_decay": weight_decay})

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | self._numbers(settings, *Rates._fields)

    def _rates(self, group: Hyperparameters, dtype: DType) -> Rates:
        return Rates._make(fed(group, name, dtype) for name in Rates._fields)

    def _state(self, parameter: Tensor, rates: Rates) -> State:
        return self._kept(parameter, "z"), self._kept(parameter, "n")

    @staticmethod
    def _rule(rates: Rates, parameter: Tensor, grad: Tensor, z: Tensor, n: Tensor) -> None:
        def update() -> None:
            g, before, inverse = descent_gradient(parameter, grad), sqrt(n), 1 / rates.lr
            root = sqrt(n.copy_(n + g * g))
            z.copy_(z + g - (root - before) * inverse * parameter)
            leader = (sign(z) * rates.l1 - z) / ((rates.beta + root) * inverse + rates.weight_decay)
            parameter.copy_(where(abs(z) <= rates.l1, 0, leader))

        only_if(rates.lr != 0, update)
