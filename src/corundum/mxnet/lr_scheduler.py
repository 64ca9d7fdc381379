"""Learning rates as functions of the number of updates so far."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from corundum.checks import require_choice

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class LRScheduler:
    """The base of schedules. For `warmup_steps` updates, the rate rises from `warmup_begin_lr`, or stays there.

    As in MXNet, an optimizer's `learning_rate` replaces `base_lr`, which moves neither the end of the warm-up nor the
    start of a polynomial or a cosine schedule. Give those their own `base_lr`.
    """

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        _require(warmup_begin_lr <= base_lr, f"warmup_begin_lr={warmup_begin_lr} is above base_lr={base_lr}.")
        _require(warmup_steps >= 0, f"warmup_steps must be at least 0, not {warmup_steps}.")
        require_choice(type(self).__name__, "warmup_mode", warmup_mode, ("linear", "constant"))
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * progress

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__ method.")


class FactorScheduler(LRScheduler):
    """The rate is multiplied by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(step >= 1 and factor <= 1, f"step must be at least 1 and factor at most 1, not {step} and {factor}.")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _after_warmup(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr) if drops > 0 else self.base_lr


class MultiFactorScheduler(LRScheduler):
    """The rate is multiplied by `factor` after each of the numbers of updates in `step`."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(all(a < b for a, b in pairwise([0, *step])), f"step must hold rising positive numbers, not {step}.")
        _require(factor <= 1, f"factor must be at most 1, not {factor}.")
        self.step, self.factor = step, factor

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect_left(self.step, num_update)


class _Decay(LRScheduler):
    """From `base_lr` at the end of the warm-up to `final_lr` at `max_update`, where it stays."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(max_update > warmup_steps, f"max_update={max_update} must be above warmup_steps={warmup_steps}.")
        self.max_update, self.base_lr_orig, self.final_lr = max_update, base_lr, final_lr

    def _after_warmup(self, num_update: int) -> float:
        progress = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1)
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        raise AssertionError("a subclass has the curve")


class PolyScheduler(_Decay):
    """The rate falls to `final_lr` at `max_update`, as the power `pwr` of the share of updates that remain."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Decay):
    """The rate falls to `final_lr` at `max_update`, along half a cosine."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
