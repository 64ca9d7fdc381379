"""Optimizers' steps. Each returns the new weight, for `out=weight`, and updates its state in place.

`rescale_grad` multiplies the gradient, a `clip_gradient` of zero or more bounds it, and `wd` is the weight decay.
`lazy_update` leaves alone the rows that a row-sparse gradient lacks.
"""

from corundum import ops
from corundum.mxnet.base import require
from corundum.mxnet.operators.common import require_same_shapes
from corundum.mxnet.registry import operator
from corundum.tensor import Tensor, no_grad


def clipped(x: Tensor, bound: float) -> Tensor:
    return x if bound < 0 else x.clip(-bound, bound)


def keep(state: Tensor, new: Tensor) -> Tensor:
    with no_grad():
        state.copy_(new)
    return new


def blend(average: Tensor, latest: Tensor, decay: float) -> Tensor:
    return keep(average, decay * average + (1 - decay) * latest)


@operator("sgd_update")
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """`weight - lr * (grad + wd * weight)`. The gradient is rescaled, then clipped if `clip_gradient >= 0`."""
    require_same_shapes(weight, grad)
    return weight - lr * (clipped(grad * rescale_grad, clip_gradient) + wd * weight)


@operator("sgd_mom_update", mutates=("mom",))
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """`mom = momentum * mom - lr * (grad + wd * weight)`, then `weight + mom`."""
    require_same_shapes(weight, grad, mom)
    return weight + keep(mom, momentum * mom - lr * (clipped(grad * rescale_grad, clip_gradient) + wd * weight))


@operator("nag_mom_update", mutates=("mom",))
def nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    in_place: bool = True,
) -> Tensor:
    """SGD with Nesterov's momentum. As in MXNet, with `out=weight` the decay that enters `mom` is the new weight's."""
    require_same_shapes(weight, grad, mom)
    grad, coasting = clipped(grad * rescale_grad, clip_gradient), momentum * mom
    new = weight + momentum * coasting - (1 + momentum) * lr * (grad + wd * weight)
    keep(mom, coasting - lr * (grad + wd * (new if in_place else weight)))
    return new


@operator("signsgd_update")
def signsgd_update(
    weight: Tensor, grad: Tensor, *, lr: float, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0
) -> Tensor:
    """`weight - lr * (sign(grad) + wd * weight)`. As in MXNet, rescaling and clipping leave the sign as it is."""
    return sgd_update(weight, ops.sign(grad), lr=lr, wd=wd)


@operator("signum_update", mutates=("mom",))
def signum_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
) -> Tensor:
    """A step of `lr` along the sign of `mom`, the running mean of `-(grad + wd * weight)`. `wd_lh` decays directly."""
    require_same_shapes(weight, grad, mom)
    mean = blend(mom, -(clipped(grad * rescale_grad, clip_gradient) + wd * weight), momentum)
    return signsgd_update(weight, -mean, lr=lr, wd=wd_lh)


@operator("adam_update", mutates=("mean", "var"))
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """`weight - lr * mean / (sqrt(var) + epsilon)`, with no bias correction. Weight decay comes before clipping."""
    require_same_shapes(weight, grad, mean, var)
    grad = clipped(grad * rescale_grad + wd * weight, clip_gradient)
    return weight - lr * blend(mean, grad, beta1) / (ops.sqrt(blend(var, grad * grad, beta2)) + epsilon)


@operator("rmsprop_update", mutates=("n",))
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    """`weight - lr * grad / sqrt(n + epsilon)`, where `n` is the running mean of the gradient's square."""
    require_same_shapes(weight, grad, n)
    grad = clipped(grad * rescale_grad + wd * weight, clip_gradient)
    return clipped(weight - lr * grad / ops.sqrt(blend(n, grad * grad, gamma1) + epsilon), clip_weights)


@operator("rmspropalex_update", mutates=("n", "g", "delta"))
def rmspropalex_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    g: Tensor,
    delta: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    """Graves's centred RMSProp: `delta = gamma2 * delta - lr * grad / sqrt(n - g * g + epsilon)`, `weight + delta`."""
    require_same_shapes(weight, grad, n, g, delta)
    grad = clipped(grad * rescale_grad + wd * weight, clip_gradient)
    variance = blend(n, grad * grad, gamma1) - ops.square(blend(g, grad, gamma1))
    return clipped(weight + keep(delta, gamma2 * delta - lr * grad / ops.sqrt(variance + epsilon)), clip_weights)


@operator("ftrl_update", mutates=("z", "n"))
def ftrl_update(
    weight: Tensor,
    grad: Tensor,
    z: Tensor,
    n: Tensor,
    *,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """Follow the regularised leader (McMahan and others, 2013), with the L1 penalty `lamda1`."""
    require_same_shapes(weight, grad, z, n)
    grad = clipped(grad * rescale_grad, clip_gradient)
    old_root = ops.sqrt(n)
    root = ops.sqrt(keep(n, n + grad * grad))
    pull = keep(z, z + grad - (root - old_root) * weight / lr)
    return ops.where(abs(pull) > lamda1, (ops.sign(pull) * lamda1 - pull) / ((beta + root) / lr + wd), 0)


@operator("ftml_update", mutates=("d", "v", "z"))
def ftml_update(
    weight: Tensor,
    grad: Tensor,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_grad: float = -1.0,
) -> Tensor:
    """Step number `t` of follow the moving leader (Zheng and Kwok, 2017)."""
    require_same_shapes(weight, grad, d, v, z)
    grad = clipped(grad * rescale_grad + wd * weight, clip_grad)
    scale = (ops.sqrt(blend(v, grad * grad, beta2) / (1 - beta2**t)) + epsilon) * (1 - beta1**t) / lr
    pull = keep(z, beta1 * z + (1 - beta1) * grad - (scale - beta1 * d) * weight)
    return -pull / keep(d, scale)


@operator("lamb_update_phase1", mutates=("mean", "var"))
def lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """The direction of LAMB's step number `t`: `mean / (sqrt(var) + epsilon) + wd * weight`."""
    require_same_shapes(weight, grad, mean, var)
    grad = clipped(grad * rescale_grad, clip_gradient)
    first, second = blend(mean, grad, beta1), blend(var, grad * grad, beta2)
    if bias_correction:
        first, second = first / (1 - beta1**t), second / (1 - beta2**t)
    return first / (ops.sqrt(second) + epsilon) + wd * weight


@operator("lamb_update_phase2")
def lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Tensor:
    """`weight - lr * r1 / r2 * g`, given the norms `r1` of the weight, held within the bounds, and `r2` of `g`."""
    require_same_shapes(weight, g)
    require(r1.size == r2.size == 1, "r1 and r2 must be single numbers.")
    r1 = r1.clip(lower_bound if lower_bound >= 0 else None, upper_bound if upper_bound >= 0 else None)
    return weight - lr * ops.where((r1 == 0) | (r2 == 0), 1, r1 / r2).reshape(()) * g
