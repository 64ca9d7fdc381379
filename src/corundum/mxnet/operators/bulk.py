"""What optimizers do to many arrays in one call."""

from collections.abc import Sequence
from typing import Any

from corundum import ops
from corundum.ir.dtypes import float32
from corundum.mxnet.base import require
from corundum.mxnet.operators import mixed_precision  # noqa: F401  Enters the steps that are repeated here.
from corundum.mxnet.operators.common import require_same_shapes
from corundum.mxnet.registry import Attributes, find, operator
from corundum.tensor import Tensor, no_grad


def _steps(step: str, data: Sequence[Tensor], lrs: Any, wds: Any, count: int, **settings: float) -> list[Tensor]:
    single = find(step)
    width = len(single.inputs)
    require(len(data) == count * width, f"each of {count} weights needs the inputs {', '.join(single.inputs)}.")
    require(len(lrs) == len(wds) == count, f"each of {count} weights needs a learning rate and a weight decay.")
    groups = [data[first : first + width] for first in range(0, len(data), width)]
    return [
        single.function(*group, lr=lrs[i], wd=wds[i], **settings).astype(group[0].dtype)
        for i, group in enumerate(groups)
    ]


def _register(step: str) -> None:
    """The two operators that apply `step` to several weights: with rates as attributes, and with rates as inputs."""
    single = find(step)
    width, listed = len(single.inputs), ", ".join(single.inputs)

    def states(a: Attributes) -> list[int]:
        return [position for position in range(a.num_weights * width) if position % width >= 2]

    def plain(
        *data: Tensor,
        lrs: tuple[float, ...],
        wds: tuple[float, ...],
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        return _steps(step, data, lrs, wds, num_weights, rescale_grad=rescale_grad, clip_gradient=clip_gradient)

    def with_momentum(
        *data: Tensor,
        lrs: tuple[float, ...],
        wds: tuple[float, ...],
        momentum: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        settings = {"momentum": momentum, "rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
        return _steps(step, data, lrs, wds, num_weights, **settings)

    def preloaded(
        *data: Tensor, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1
    ) -> list[Tensor]:
        return _steps(
            step, data[:-2], data[-2], data[-1], num_weights, rescale_grad=rescale_grad, clip_gradient=clip_gradient
        )

    def preloaded_with_momentum(
        *data: Tensor,
        momentum: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        settings = {"momentum": momentum, "rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
        return _steps(step, data[:-2], data[-2], data[-1], num_weights, **settings)

    pair: Any = (with_momentum, preloaded_with_momentum) if "mom" in single.inputs else (plain, preloaded)
    for function, prefix, ending in zip(
        pair, ("", "preloaded_"), ("", ", and then the vectors lrs and wds"), strict=True
    ):
        function.__doc__ = f"`{step}` of several weights. The inputs are {listed} for each in turn{ending}."
        operator(f"{prefix}multi_{step}", outputs=lambda a: a.num_weights, mutates=states, mixed_dtypes=True)(function)


for _step in ("sgd_update", "sgd_mom_update", "mp_sgd_update", "mp_sgd_mom_update"):
    _register(_step)


def _counted(data: Sequence[Tensor], num_arrays: int) -> Sequence[Tensor]:
    require(len(data) == num_arrays, f"num_arrays is {num_arrays}, but there are {len(data)} inputs.")
    return data


@operator("multi_sum_sq")
def multi_sum_sq(*data: Tensor, num_arrays: int) -> Tensor:
    """The sum of the squares of each array, as a float32 vector."""
    return ops.stack([ops.square(x.astype(float32)).sum() for x in _counted(data, num_arrays)])


@operator("multi_lars")
def multi_lars(
    lrs: Tensor,
    weights_sum_sq: Tensor,
    grads_sum_sq: Tensor,
    wds: Tensor,
    *,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
) -> Tensor:
    """Each learning rate times LARS's ratio of its weight's norm to its gradient's, unless either is zero."""
    require_same_shapes(lrs, weights_sum_sq, grads_sum_sq, wds)
    weights, grads = ops.sqrt(weights_sum_sq), ops.sqrt(grads_sum_sq)
    return lrs * ops.where((weights > 0) & (grads > 0), eta * weights / (grads * rescale_grad + wds * weights + eps), 1)


@operator("multi_all_finite")
def multi_all_finite(*data: Tensor, num_arrays: int = 1, init_output: bool = True) -> Tensor:
    """`all_finite` of several arrays at once."""
    return ops.stack([ops.isfinite(x).all() for x in _counted(data, num_arrays)]).all().astype(float32)


@operator("all_finite")
def all_finite(data: Tensor, *, init_output: bool = True) -> Tensor:
    """One if no element is infinite or NaN, and otherwise zero. Without `init_output`, a zero in `out` stays."""
    return multi_all_finite(data)


@operator("reset_arrays", outputs=0, mutates=lambda a: range(a.num_arrays), mixed_dtypes=True)
def reset_arrays(*data: Tensor, num_arrays: int) -> list[Tensor]:
    """Fill the arrays with zeros."""
    with no_grad():
        for x in _counted(data, num_arrays):
            x.zero_()
    return []
