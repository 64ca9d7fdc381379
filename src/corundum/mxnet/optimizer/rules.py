"""MXNet's optimizers. Each step is one compiled pass over a parameter, and a changing rate never compiles again."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from corundum import linalg, ops, random
from corundum.ir.dtypes import compute_dtype
from corundum.jit import compile
from corundum.mxnet.base import require
from corundum.mxnet.ndarray import NDArray
from corundum.mxnet.ndarray.functions import writable
from corundum.mxnet.ndarray.storage_types import keep_absent_rows
from corundum.mxnet.operators import updates
from corundum.mxnet.operators.updates import blend, clipped, keep
from corundum.mxnet.optimizer.base import Optimizer, register
from corundum.tensor import Tensor, asarray, no_grad


class UpdateRule(NamedTuple):
    """`rule(weight, grad, *state, **settings, **rates)` gives the new weight. `rates` are fed at run time."""

    rule: Callable[..., Tensor]
    settings: dict[str, Any]
    rates: dict[str, float] = {}  # noqa: RUF012


@compile(dynamic_axes={}, cache_size=1024)
def _take(
    rule: Any, settings: dict[str, Any], names: tuple[str, ...], rates: Tensor, lazy: bool, *inputs: Tensor
) -> None:
    before = [x.detach() for x in inputs]
    new = rule(*inputs, **settings, **dict(zip(names, ops.unstack(rates), strict=True)))
    inputs[0].copy_(keep_absent_rows(before, inputs, [new])[0] if lazy else new)


class _Compiled(Optimizer):
    lazy_update = False
    _moments = 0
    """How many arrays of zeros the state starts as."""

    def _step(self, t: int, lr: float) -> UpdateRule:
        """A parameter's step number `t`. Its rule is also given `lr`, `wd`, `rescale_grad` and `clip_gradient`."""
        raise AssertionError("a subclass has the rule")

    def create_state(self, index: Hashable, weight: NDArray) -> Any:
        moments = tuple(NDArray(ops.zeros_like(weight.tensor), weight.context) for _ in range(self._moments))
        return moments[0] if len(moments) == 1 else moments or None

    def update(self, index: Hashable, weight: NDArray, grad: NDArray, state: Any) -> None:
        require(weight._spec == grad._spec, f"{grad._spec} cannot be the gradient of {weight._spec}.")
        self._update_count(index)
        lr = self._get_lr(index)
        rule, settings, rates = self._step(self._index_update_count[index], lr)
        rates = {"lr": lr, "wd": self._get_wd(index), "rescale_grad": self.rescale_grad, **rates}
        settings = {"clip_gradient": self.clip_gradient or -1.0, **settings}
        states: Sequence[NDArray] = [state] if isinstance(state, NDArray) else state or ()
        lazy = self.lazy_update and grad.stype == "row_sparse"
        with writable([weight, *states]) as (cell, *cells), no_grad():
            fed = asarray(list(rates.values()), dtype=compute_dtype(cell.dtype), device=cell.device)
            _take(rule, settings, tuple(rates), fed, lazy, cell, grad.tensor, *cells)


@register
class SGD(_Compiled):
    """`mom = momentum * mom - lr * (grad + wd * weight)`, then `weight += mom`."""

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update, self._moments = momentum, lazy_update, int(momentum != 0)

    def _step(self, t: int, lr: float) -> UpdateRule:
        return (
            UpdateRule(updates.sgd_mom_update, {}, {"momentum": self.momentum})
            if self._moments
            else UpdateRule(updates.sgd_update, {})
        )


@register
class NAG(SGD):
    """SGD with Nesterov's momentum."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(momentum, False, **kwargs)

    def _step(self, t: int, lr: float) -> UpdateRule:
        step = super()._step(t, lr)
        return step._replace(rule=updates.nag_mom_update) if self._moments else step


@register
class Signum(SGD):
    """Steps of `lr` along the sign of the gradient's running mean. `wd_lh` decays the weights directly."""

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(momentum, False, learning_rate=learning_rate, **kwargs)
        require(momentum or not wd_lh, "wd_lh needs a momentum. Without one, wd decays the weights directly.")
        self.wd_lh = wd_lh

    def _step(self, t: int, lr: float) -> UpdateRule:
        if not self._moments:
            return UpdateRule(updates.signsgd_update, {})
        return UpdateRule(updates.signum_update, {"wd_lh": self.wd_lh}, {"momentum": self.momentum})


class _TwoMoments(_Compiled):
    _moments = 2

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    @property
    def _settings(self) -> dict[str, Any]:
        return {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}


@register
class Adam(_TwoMoments):
    """Kingma and Ba's rule. The bias correction scales the learning rate, so `epsilon` is added before it."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(
            updates.adam_update, self._settings, {"lr": lr * math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)}
        )


def _prepared(grad: Any, decay: Any = 0, *, rescale_grad: Any, clip_gradient: float) -> Any:
    return clipped(grad * rescale_grad + decay, clip_gradient)


@register
class Adamax(_TwoMoments):
    """Adam with the running maximum of the gradient's magnitude in place of the root of its mean square."""

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(beta1, beta2, 0, learning_rate=learning_rate, **kwargs)

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(self._rule, {"betas": (self.beta1, self.beta2)}, {"lr": lr / (1 - self.beta1**t)})

    @staticmethod
    def _rule(
        weight: Tensor, grad: Tensor, mean: Tensor, peak: Tensor, *, betas: Any, lr: Any, wd: Any, **bounds: Any
    ) -> Any:
        grad = _prepared(grad, wd * weight, **bounds)
        return weight - lr * blend(mean, grad, betas[0]) / keep(peak, ops.maximum(betas[1] * peak, abs(grad)))


@register
class Nadam(_TwoMoments):
    """Adam with Nesterov's momentum, which rises at the pace of `schedule_decay`."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay, self.m_schedule = schedule_decay, 1.0

    def _step(self, t: int, lr: float) -> UpdateRule:
        now, then = (self.beta1 * (1 - 0.96 ** (each * self.schedule_decay) / 2) for each in (t, t + 1))
        self.m_schedule *= now  # As in MXNet, all parameters share this product.
        shares = {"of_grad": (1 - now) / (1 - self.m_schedule), "of_mean": then / (1 - self.m_schedule * then)}
        return UpdateRule(self._rule, {"settings": self._settings}, shares | {"correction": 1 - self.beta2**t})

    @staticmethod
    def _rule(
        weight: Tensor,
        grad: Tensor,
        mean: Tensor,
        var: Tensor,
        *,
        settings: dict[str, float],
        lr: Any,
        wd: Any,
        of_grad: Any,
        of_mean: Any,
        correction: Any,
        **bounds: Any,
    ) -> Any:
        grad = _prepared(grad, wd * weight, **bounds)
        direction = of_grad * grad + of_mean * blend(mean, grad, settings["beta1"])
        spread = ops.sqrt(blend(var, grad * grad, settings["beta2"]) / correction)
        return weight - lr * direction / (spread + settings["epsilon"])


@register
class FTML(_TwoMoments):
    """Follow the moving leader (Zheng and Kwok, 2017)."""

    _moments = 3

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(self._rule, self._settings, {"t": t})

    @staticmethod
    def _rule(*inputs: Tensor, clip_gradient: float, **settings: Any) -> Tensor:
        return updates.ftml_update(*inputs, clip_grad=clip_gradient, **settings)


@register
class LAMB(_TwoMoments):
    """Adam's direction, scaled for each parameter by the ratio of its norm, held within the bounds, to the step's."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lower_bound, self.upper_bound, self.bias_correction = lower_bound, upper_bound, bias_correction

    def _step(self, t: int, lr: float) -> UpdateRule:
        bounds = {"lower_bound": self.lower_bound or -1.0, "upper_bound": self.upper_bound or -1.0}
        return UpdateRule(
            self._rule, self._settings | {"bias_correction": self.bias_correction, "bounds": bounds}, {"t": t}
        )

    @staticmethod
    def _rule(weight: Tensor, *others: Tensor, lr: Any, bounds: dict[str, float], **settings: Any) -> Tensor:
        direction = updates.lamb_update_phase1(weight, *others, **settings)
        of_weight, of_direction = linalg.vector_norm(weight), linalg.vector_norm(direction)
        return updates.lamb_update_phase2(weight, direction, of_weight, of_direction, lr=lr, **bounds)


@register
class RMSProp(_Compiled):
    """Steps divided by the root of the gradient's running mean square, or if `centered`, of its variance."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights, self._moments = centered, clip_weights, 3 if centered else 1

    def _step(self, t: int, lr: float) -> UpdateRule:
        settings = {"gamma1": self.gamma1, "epsilon": self.epsilon, "clip_weights": self.clip_weights or -1.0}
        if self.centered:
            return UpdateRule(updates.rmspropalex_update, settings | {"gamma2": self.gamma2})
        return UpdateRule(updates.rmsprop_update, settings)


@register
class Ftrl(_Compiled):
    """Follow the regularised leader (McMahan and others, 2013), with the L1 penalty `lamda1`."""

    lazy_update, _moments = True, 2

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lamda1, self.lr, self.beta = lamda1, learning_rate, beta

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(updates.ftrl_update, {"lamda1": self.lamda1, "beta": self.beta})


@register
class AdaGrad(_Compiled):
    """Steps divided by the root of `eps` plus the sum of all the gradients' squares so far."""

    lazy_update, _moments = True, 1

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(self._rule, {"eps": self.float_stable_eps})

    @staticmethod
    def _rule(weight: Tensor, grad: Tensor, history: Tensor, *, eps: float, lr: Any, wd: Any, **bounds: Any) -> Any:
        grad = _prepared(grad, **bounds)
        return weight - lr * (grad / ops.sqrt(keep(history, history + grad * grad) + eps) + wd * weight)


@register
class AdaDelta(_Compiled):
    """Zeiler's rule, which sizes each step by the earlier ones, and so has no learning rate."""

    _moments = 2

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(self._rule, {"rho": self.rho, "epsilon": self.epsilon})

    @staticmethod
    def _rule(
        weight: Tensor,
        grad: Tensor,
        grads: Tensor,
        steps: Tensor,
        *,
        rho: float,
        epsilon: float,
        lr: Any,
        wd: Any,
        **bounds: Any,
    ) -> Any:
        grad = _prepared(grad, **bounds)
        step = ops.sqrt((steps + epsilon) / (blend(grads, grad * grad, rho) + epsilon)) * grad
        blend(steps, step * step, rho)
        return weight - step - wd * weight


@register
class SGLD(_Compiled):
    """Stochastic gradient Langevin dynamics: half a step of SGD, plus normal noise with the variance `lr`."""

    def _step(self, t: int, lr: float) -> UpdateRule:
        return UpdateRule(self._rule, {})

    @staticmethod
    def _rule(weight: Tensor, grad: Tensor, *, lr: Any, **settings: Any) -> Tensor:
        noise = random.normal(0, ops.sqrt(lr), weight.shape, dtype=weight.dtype)
        return updates.sgd_update(weight, grad, lr=lr / 2, **settings) + noise
