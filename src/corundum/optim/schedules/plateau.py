"""The schedule that watches a metric."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from corundum.checks import count
from corundum.jit import Hyperparameters
from corundum.optim.optimizer import Optimizer
from corundum.optim.schedules.scheduler import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` once a metric has not improved for more than `patience` epochs, then waits for `cooldown`.

    To count, an improvement must pass `threshold`: a share of the best so far, or with "abs" an amount. No rate falls
    below `min_lr`, or by less than `eps`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._require_optimizer(optimizer)
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"{self._name}: mode is 'min' or 'max', and threshold_mode 'rel' or 'abs', "
                f"not {mode!r} and {threshold_mode!r}."
            )
        self.mode, self.threshold_mode, self.threshold = mode, threshold_mode, self._number("threshold", threshold)
        self.factor, self.eps = self._number("factor", factor, 1), self._number("eps", eps)
        self.patience, self.cooldown = (
            count(self._name, "patience", patience, 0),
            count(self._name, "cooldown", cooldown, 0),
        )
        self.min_lrs = [self._number("min_lr", rate) for rate in self._per_group("min_lr", min_lr)]
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0
        self._progress = Hyperparameters(last_epoch=0.0)

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Note an epoch's metric. This needs its value, so it cannot be part of a compiled step."""
        latest = float(metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(latest):
            self.best, self.num_bad_epochs = latest, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._set("lr", map(self._lowered, self.get_last_lr(), self._per_group("min_lr", self.min_lrs)))
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < goal if self.mode == "min" else metric > goal

    def _lowered(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate
