"""How the learning rate changes over a run of `fit`."""

import math
from collections.abc import Callable
from typing import Any

from corundum.checks import require_choice
from corundum.optim import Optimizer
from corundum.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

Curve = Callable[[float], float]
"""From the share of the run that is done to a factor of the first rate."""

CURVES: dict[str, Curve | None] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": None,  # The rate is left alone, so a callback may set it.
}


class Schedule:
    """A curve, which needs no state but the position in the run, or one of `optim`'s schedulers."""

    def __init__(self, optimizer: Optimizer, rule: str | Curve | LRScheduler) -> None:
        self._optimizer = optimizer
        self.scheduler = rule if isinstance(rule, LRScheduler) else None
        self._curve: Curve | None = None
        if isinstance(rule, ReduceLROnPlateau):
            raise ValueError("fit steps a schedule after every batch, and has no metric then for ReduceLROnPlateau.")
        if isinstance(rule, LRScheduler):
            if rule.optimizer is not optimizer:
                raise ValueError("fit: the schedule belongs to another optimizer. Pass that one as optimizer=.")
        elif callable(rule):
            self._curve = rule
        else:
            require_choice("fit", "schedule", rule, CURVES)
            self._curve = CURVES[rule]
        self.name = name_of(rule)
        self.first_rates: list[float] = list(self.scheduler.base_lrs if self.scheduler else self.rates)

    @property
    def rates(self) -> list[float]:
        return [group["lr"] for group in self._optimizer.param_groups]

    def before_step(self, done: float) -> None:
        if self._curve:
            factor = float(self._curve(done))
            if not 0 <= factor < math.inf:
                raise ValueError(f"fit: the schedule gave {factor} for {done:g}, which is no factor of a rate.")
            self.scale(factor)

    def after_step(self) -> None:
        if self.scheduler:
            self.scheduler.step()

    def scale(self, factor: float) -> None:
        for group, rate in zip(self._optimizer.param_groups, self.first_rates, strict=True):
            group["lr"] = rate * factor

    def finish(self) -> None:
        """Give the optimizer back with a rate at which it can go on."""
        if self._curve:
            self.scale(1)


def name_of(thing: Any) -> str:
    """What stands for a function or an object among a checkpoint's settings."""
    return thing if isinstance(thing, str) else str(getattr(thing, "__name__", type(thing).__name__))
