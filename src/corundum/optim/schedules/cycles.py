"""Schedules that rise as well as fall."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from corundum.checks import count
from corundum.jit import Hyperparameters
from corundum.jit.hyperparameters import change_afterwards
from corundum.optim.optimizer import Optimizer
from corundum.optim.schedules.scheduler import LRScheduler, linear


class CosineAnnealingLR(LRScheduler):
    """Half a cosine, down to `eta_min` at the epoch `T_max`. It rises again after that."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:  # noqa: N803
        self.T_max, self.eta_min = count(self._name, "T_max", T_max), self._number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, floor = self.last_epoch, self.eta_min
        now, before = (math.cos(math.pi / 2 * n / self.T_max) ** 2 for n in (epoch, max(epoch - 1, 0)))
        if epoch % (2 * self.T_max) == self.T_max:
            now = 0
        elif epoch and (epoch - 1) % (2 * self.T_max) == self.T_max:  # No factor leads up from the floor.
            return [floor + (base - floor) * now for base in self.base_lrs]
        return [floor + (rate - floor) * now / before for rate in self.get_last_lr()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min` in `T_0` epochs, again and again, each time `T_mult` times as slowly."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,  # noqa: N803
        T_mult: int = 1,  # noqa: N803
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_0, self.T_mult = count(self._name, "T_0", T_0), count(self._name, "T_mult", T_mult)
        self.eta_min = self._number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or to any `epoch`, which may lie between two."""
        if epoch is None:
            super().step()
        else:
            groups = [self._progress, *self.optimizer.param_groups]
            change_afterwards(groups, partial(self._go_to, self._number("epoch", epoch)))

    def _go_to(self, epoch: float) -> None:
        self.last_epoch = int(epoch)
        self._set("lr", self._rates_at(epoch))

    def get_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)

    def _rates_at(self, epoch: float) -> list[float]:
        period = self.T_0
        while self.T_mult > 1 and epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return [_cosine(base, self.eta_min, epoch % period / period) for base in self.base_lrs]


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * share))


_CURVES = {"cos": _cosine, "linear": linear}


class OneCycleLR(LRScheduler):
    """Up from `max_lr / div_factor` to `max_lr`, then down to the start over `final_div_factor`.

    Step it after each batch. The rise takes the share `pct_start` of the steps. `three_phase` falls back to the start
    as fast, and then on. The momentum, or Adam's first beta, goes the other way, between its two bounds.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._require_optimizer(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError(f"{self._name} needs total_steps, or both epochs and steps_per_epoch.")
            total_steps = count(self._name, "epochs", epochs) * count(self._name, "steps_per_epoch", steps_per_epoch)
        if anneal_strategy not in _CURVES:
            raise ValueError(f"{self._name}: anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}.")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(f"{self._name}: {type(optimizer).__name__} has no momentum. Pass cycle_momentum=False.")
        self.total_steps, self.cycle_momentum = count(self._name, "total_steps", total_steps), cycle_momentum
        self._anneal_func_type = anneal_strategy
        top = self._number("pct_start", pct_start, 1) * self.total_steps - 1
        turns = [
            (0, "initial_lr", "max_momentum"),
            (top, "max_lr", "base_momentum"),
            *[(2 * top, "initial_lr", "max_momentum")] * bool(three_phase),
            (self.total_steps - 1, "min_lr", "max_momentum"),
        ]
        self._schedule_phases: list[dict[str, Any]] = [
            {
                "end_step": end[0],
                "start_lr": start[1],
                "end_lr": end[1],
                "start_momentum": start[2],
                "end_momentum": end[2],
            }
            for start, end in pairwise(turns)
        ]
        rise = self._number("div_factor", div_factor, zero=False)
        fall = self._number("final_div_factor", final_div_factor, zero=False)
        levels = {"max_lr": [self._number("max_lr", rate) for rate in self._per_group("max_lr", max_lr)]}
        levels["initial_lr"] = [rate / rise for rate in levels["max_lr"]]
        levels["min_lr"] = [rate / fall for rate in levels["initial_lr"]]
        for name, given in (("base_momentum", base_momentum), ("max_momentum", max_momentum)) * bool(cycle_momentum):
            levels[name] = [self._number(name, value, 1) for value in self._per_group(name, given)]
        if last_epoch == -1:
            for name, values in levels.items():
                self._set(name, values)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"{self._name} has been stepped more than its {self.total_steps} total_steps.")
        epoch, start = min(self.last_epoch, self.total_steps - 1), 0
        for phase in self._schedule_phases:
            if epoch <= phase["end_step"]:
                break
            start = phase["end_step"]
        share = (epoch - start) / (phase["end_step"] - start) if epoch != start else 0

        def level(group: Hyperparameters, name: str) -> float:
            return _CURVES[self._anneal_func_type](group[phase[f"start_{name}"]], group[phase[f"end_{name}"]], share)

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            if "betas" in group:
                group["betas"] = (level(group, "momentum"), group["betas"][1])
            else:
                group["momentum"] = level(group, "momentum")
        return [level(group, "lr") for group in self.optimizer.param_groups]
