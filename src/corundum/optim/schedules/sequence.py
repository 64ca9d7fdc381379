"""Schedules that follow one another."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from corundum.checks import count
from corundum.optim.optimizer import Optimizer
from corundum.optim.schedules.plateau import ReduceLROnPlateau
from corundum.optim.schedules.scheduler import LRScheduler


class SequentialLR(LRScheduler):
    """One schedule after another. At each of the `milestones` the next begins, from the initial rates."""

    _unsaved = (*LRScheduler._unsaved, "_schedulers", "base_lrs")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._schedulers = list(schedulers)
        self._milestones = [count(self._name, "a milestone", epoch, least=0) for epoch in milestones]
        if len(self._milestones) != len(self._schedulers) - 1 or self._milestones != sorted(self._milestones):
            raise ValueError(f"{self._name} needs one milestone between each two schedulers, in rising order.")
        if not all(isinstance(each, LRScheduler) and each.optimizer is optimizer for each in self._schedulers):
            raise ValueError(f"{self._name} takes schedulers of its own optimizer.")
        if any(isinstance(each, ReduceLROnPlateau) for each in self._schedulers):
            raise ValueError(f"{self._name} has no metric to give a ReduceLROnPlateau.")
        self._attach(optimizer, last_epoch)
        self._start_at(last_epoch + 1)

    def get_lr(self) -> list[float]:
        number = bisect_right(self._milestones, self.last_epoch)
        if self.last_epoch == (0, *self._milestones)[number]:
            self._schedulers[number]._start_at(0)
        else:
            self._schedulers[number]._advance()
        return self.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if len(state_dict.get("_schedulers", ())) != len(self._schedulers):
            raise ValueError(f"This is not the state dict of a {self._name} of {len(self._schedulers)} schedulers.")
        for each, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            each.load_state_dict(state)
        super().load_state_dict(state_dict)
