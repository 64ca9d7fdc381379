"""Loss scaling, which keeps small gradients within the range of float16. All its state is tensors, so it compiles."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from corundum.checks import between
from corundum.ir.dtypes import compute_dtype, float32, int64
from corundum.jit import compile
from corundum.jit.batches import with_gradients
from corundum.jit.conditional import only_if
from corundum.ops import asarray, maximum, where
from corundum.optim import Optimizer
from corundum.primitives.checks import CheckOverflow
from corundum.tensor import Tensor, no_grad

_WHO = "GradScaler"
_LARGEST = 3e38
"""About the largest float32."""


class _Unscaled(NamedTuple):
    """What is known of an optimizer between `unscale_` and `update`."""

    finite: Tensor
    stepped: bool


@compile(dynamic_axes={})
def _unscale(grads: list[Tensor], scale: Tensor, finite: Tensor) -> Tensor:
    for grad in grads:
        grad /= scale
        # Only NaN and infinity make the sum nonzero. The view keeps it from fusing with the division, which can then
        # join the epilogue of the kernel that computes the gradient.
        finite = finite & ((grad.reshape((1, *grad.shape)) * 0).sum() == 0)
    return finite


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips a step whose gradients have overflowed.

        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    If `dynamic`, an overflow multiplies the scale by `backoff_factor`, and `growth_interval` steps without one by
    `growth_factor`. An overflow at `min_scale` raises `FloatingPointError`: no scale helps such a model.

    `min_scale` defaults to 1, or to `init_scale` if that is less. Without `dynamic`, an overflow never raises. A
    skipped step still updates batch norm's running statistics and a scheduler. In a compiled step, a custom optimizer
    must keep its state in tensors that exist before the first step, and write them in place.
    """

    def __init__(
        self,
        device: str = "cpu",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        dynamic: bool = True,
        min_scale: float | None = None,
    ) -> None:
        if not isinstance(device, str):
            raise TypeError(f"GradScaler takes a device first, not {device!r:.40}. Write GradScaler(init_scale=...).")
        scale = between(_WHO, "init_scale", init_scale, 0, _LARGEST)
        self._min_scale = min(scale, 1.0) if min_scale is None else between(_WHO, "min_scale", min_scale, 0, _LARGEST)
        if self._min_scale > scale:
            raise ValueError(f"GradScaler: min_scale {min_scale} is above init_scale {init_scale}.")
        self._growth, self._backoff, self._interval = _checked(growth_factor, backoff_factor, growth_interval)
        self._enabled, self._dynamic = bool(enabled), bool(dynamic)
        self._scale = asarray(scale, dtype=float32, device=device)
        self._growth_tracker, self._skipped = (asarray(0, dtype=int64, device=device) for _ in range(2))
        self._unscaled: dict[Optimizer, _Unscaled] = {}

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list or a tuple of losses, times the scale. Half-precision floats become float32."""
        if isinstance(outputs, list | tuple):
            return type(outputs)(map(self.scale, outputs))
        if not isinstance(outputs, Tensor):
            raise TypeError(f"GradScaler.scale takes a tensor, or a list or a tuple, not a {type(outputs).__name__}.")
        return outputs.astype(compute_dtype(outputs.dtype)) * self._scale if self._enabled else outputs

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, as for clipping them. Otherwise `step` does it."""
        if not self._enabled:
            return
        if optimizer in self._unscaled:
            raise RuntimeError(
                "GradScaler has unscaled this optimizer's gradients already. Call update() after step()."
            )
        finite = asarray(True, device=self._scale.device)
        for batch in with_gradients(x for group in optimizer.param_groups for x in group["params"]):
            finite = _unscale([grad for _, grad in batch], self._scale, finite)
        self._unscaled[optimizer] = _Unscaled(finite, stepped=False)

    def step(self, optimizer: Optimizer) -> None:
        """`optimizer.step()` on the unscaled gradients, unless one of them is NaN or infinite."""
        if not self._enabled:
            optimizer.step()
            return
        if optimizer not in self._unscaled:
            self.unscale_(optimizer)
        finite, stepped = self._unscaled[optimizer]
        if stepped:
            raise RuntimeError("GradScaler has stepped this optimizer already. Call update() after each step().")
        only_if(finite, optimizer.step)
        self._unscaled[optimizer] = _Unscaled(finite, stepped=True)

    @no_grad()
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End a step, once all its optimizers have had theirs: adapt the scale, or else set it to `new_scale`."""
        if not self._enabled:
            return
        if not isinstance(new_scale, Tensor | None):
            new_scale = between(_WHO, "new_scale", new_scale, 0, _LARGEST)
        if new_scale is None and not self._unscaled:
            raise RuntimeError("GradScaler.update found no step to adapt to. Call scaler.step(optimizer) first.")
        finite = asarray(True, device=self._scale.device)
        while self._unscaled:
            finite &= self._unscaled.popitem()[1].finite
        if new_scale is not None:
            self._scale.copy_(new_scale.reshape(()) if isinstance(new_scale, Tensor) else new_scale)
        elif self._dynamic:
            self._adapt(finite)
        self._skipped += (~finite).astype(int64)

    def _adapt(self, finite: Tensor) -> None:
        CheckOverflow(
            f"The gradients are NaN or infinite even with the loss scale at its floor of {self._min_scale:g}, so "
            "the step was skipped. Look for bad inputs or a diverged model, use bfloat16, or lower GradScaler's "
            "min_scale."
        )(~finite & (self._scale <= self._min_scale))
        streak, larger = where(finite, self._growth_tracker + 1, 0), self._scale * self._growth
        due = streak >= self._interval
        kept = where(due & (larger < math.inf), larger, self._scale)
        self._scale.copy_(where(finite, kept, maximum(self._scale * self._backoff, self._min_scale)))
        self._growth_tracker.copy_(where(due, 0, streak))

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The scale now. Call it outside a compiled step."""
        return float(self._scale) if self._enabled else 1.0

    @property
    def skipped_steps(self) -> int:
        """How many steps have overflowed. Read it outside a compiled step."""
        return int(self._skipped)

    def state_dict(self) -> dict[str, Any]:
        """The scale and how it adapts, under PyTorch's keys. It is empty if the scaler is not enabled."""
        if not self._enabled:
            return {}
        rule = {"growth_factor": self._growth, "backoff_factor": self._backoff, "growth_interval": self._interval}
        return {"scale": self.get_scale(), **rule, "_growth_tracker": int(self._growth_tracker)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. A failure changes nothing."""
        if not self._enabled:
            return
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise ValueError(f"This is not the state dict of an enabled GradScaler: it lacks {', '.join(missing)}.")
        scale, streak = between(_WHO, "scale", state_dict["scale"]), int(state_dict["_growth_tracker"])
        rule = state_dict["growth_factor"], state_dict["backoff_factor"], state_dict["growth_interval"]
        self._growth, self._backoff, self._interval = _checked(*rule)
        self._scale.fill_(scale)
        self._growth_tracker.fill_(streak)
        self._unscaled.clear()


def _checked(growth: Any, backoff: Any, interval: Any) -> tuple[float, float, int]:
    if not isinstance(interval, Integral) or int(interval) < 1:
        raise ValueError(f"GradScaler: growth_interval must be a whole number of at least 1, not {interval!r:.60}.")
    return between(_WHO, "growth_factor", growth, 1), between(_WHO, "backoff_factor", backoff, 0, 1), int(interval)
