"""Schedules of the learning rate. They change plain floats in `param_groups`, so no step is ever compiled again."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar

from corundum.optim.optimizer import Optimizer
from corundum.tensor import Hyperparameters
from corundum.tensor.watched import change_afterwards

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "SequentialLR",
    "StepLR",
]


class LRScheduler:
    """The base of the schedules. A subclass defines `get_lr`, and sets its attributes before it calls `__init__`.

    An "epoch" is one call of `step`, whether that follows each batch or each pass over the data.
    """

    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer", "_progress")

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer, last_epoch)
        self._advance()

    def _attach(self, optimizer: Optimizer, last_epoch: int) -> None:
        self._require_optimizer(optimizer)
        self._count("last_epoch", last_epoch, least=-1)
        for group in optimizer.param_groups:
            if last_epoch >= 0 and "initial_lr" not in group:
                raise ValueError(f"{self._name}: to resume at last_epoch, load the optimizer's state dict first.")
            group.setdefault("initial_lr", float(group["lr"]))
        self.optimizer = optimizer
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        # A compiled step that calls `step` guards every number that it can reach, except such a float.
        self._progress = Hyperparameters(last_epoch=float(last_epoch))

    @property
    def last_epoch(self) -> int:
        return int(self._progress["last_epoch"])

    @last_epoch.setter
    def last_epoch(self, epoch: int) -> None:
        self._progress["last_epoch"] = float(epoch)

    def get_lr(self) -> Sequence[float]:
        """Each group's rate for `last_epoch`. The groups still hold those of the epoch before."""
        raise NotImplementedError(f"{self._name} defines no get_lr method.")

    def get_last_lr(self) -> list[float]:
        """Each group's rate now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Go on to the next epoch. In a compiled step, this must come after the optimizer's."""
        change_afterwards([self._progress, *self.optimizer.param_groups], self._advance)

    def _advance(self) -> None:
        if len(self.base_lrs) != len(self.optimizer.param_groups):
            raise ValueError(f"{self._name} was made before its optimizer's last group was added. Make a new one.")
        self.last_epoch += 1
        try:
            self._set("lr", self.get_lr())
        except Exception:
            self.last_epoch -= 1
            raise

    def _start_at(self, epoch: int) -> None:
        """Go to an epoch from the initial rates, whatever another schedule has made of them."""
        self._set("lr", self.base_lrs)
        self.last_epoch = -1
        for _ in range(epoch + 1):
            self._advance()

    def _set(self, name: str, values: Iterable[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, list(map(float, values)), strict=True):
            group[name] = value

    def state_dict(self) -> dict[str, Any]:
        """The settings, the epoch and the rates. Functions are not saved."""
        state = {name: deepcopy(value) for name, value in vars(self).items() if name not in self._unsaved}
        return state | {"last_epoch": self.last_epoch, "_last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. This also gives the optimizer the rates that it had then."""
        names = self.state_dict().keys()
        if missing := sorted(names - state_dict.keys()):
            raise ValueError(f"This is not the state dict of a {self._name}: it lacks {', '.join(missing)}.")
        self._set("lr", self._per_group("_last_lr", state_dict["_last_lr"]))
        for name in names - {"_last_lr", "_schedulers"}:
            setattr(self, name, deepcopy(state_dict[name]))

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _require_optimizer(self, optimizer: Any) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{self._name} takes an optimizer, not a {type(optimizer).__name__}.")
        self.optimizer = optimizer

    def _count(self, name: str, value: Any, least: int = 1) -> int:
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{self._name}: {name} must be a whole number of at least {least}, not {value!r}.")
        return int(value)

    def _number(self, name: str, value: Any, most: float = math.inf, *, zero: bool = True) -> float:
        if not isinstance(value, Real) or not 0 <= float(value) <= most or math.isinf(value) or not (zero or value):
            bounds = f"{'at least' if zero else 'above'} 0 and {'finite' if most == math.inf else f'at most {most}'}"
            raise ValueError(f"{self._name}: {name} must be a number that is {bounds}, not {value!r}.")
        return float(value)

    def _per_group(self, name: str, given: Any) -> list[Any]:
        groups = len(self.optimizer.param_groups)
        if isinstance(given, list | tuple) and len(given) != groups:
            raise ValueError(f"{self._name}: {name} has {len(given)} entries for {groups} groups of parameters.")
        return list(given) if isinstance(given, list | tuple) else [given] * groups


class _Multiplying(LRScheduler):
    """Multiplies the rates as it finds them, so that several schedules on one optimizer compound."""

    def _factor(self, epoch: int) -> float:
        raise AssertionError("a subclass has the factor")

    def get_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.get_last_lr()]


class StepLR(_Multiplying):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = self._count("step_size", step_size), self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and not epoch % self.step_size else 1


class MultiStepLR(_Multiplying):
    """Multiplies by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = dict(Counter(self._count("a milestone", epoch, least=0) for epoch in milestones))
        self.gamma = self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Multiplying):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch else 1


class ConstantLR(_Multiplying):
    """`factor` times the rate for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor = self._number("factor", factor, 1, zero=False)
        self.total_iters = self._count("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return {0: self.factor, self.total_iters: 1 / self.factor}.get(epoch, 1)


class LinearLR(_Multiplying):
    """A warm-up, or a decay: from `start_factor` times the rate to `end_factor` times it, over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = self._number("start_factor", start_factor, 1, zero=False)
        self.end_factor = self._number("end_factor", end_factor, 1)
        self.total_iters = self._count("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if not epoch or epoch > self.total_iters:
            return 1 if epoch else self.start_factor
        now, before = (_linear(self.start_factor, self.end_factor, n / self.total_iters) for n in (epoch, epoch - 1))
        return now / before


class CosineAnnealingLR(LRScheduler):
    """Half a cosine, down to `eta_min` at the epoch `T_max`. It rises again after that."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:  # noqa: N803
        self.T_max, self.eta_min = self._count("T_max", T_max), self._number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, floor = self.last_epoch, self.eta_min
        now, before = (math.cos(math.pi / 2 * n / self.T_max) ** 2 for n in (epoch, max(epoch - 1, 0)))
        if epoch % (2 * self.T_max) == self.T_max:
            now = 0
        elif epoch and (epoch - 1) % (2 * self.T_max) == self.T_max:  # No factor leads up from the floor.
            return [floor + (base - floor) * now for base in self.base_lrs]
        return [floor + (rate - floor) * now / before for rate in self.get_last_lr()]


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`. A list has a function for each group."""

    _unsaved = (*LRScheduler._unsaved, "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._require_optimizer(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{self._name}: lr_lambda is a function of the epoch, not {lr_lambda!r:.60}.")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class SequentialLR(LRScheduler):
    """One schedule after another. At each of the `milestones` the next begins, from the initial rates."""

    _unsaved = (*LRScheduler._unsaved, "_schedulers", "base_lrs")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._schedulers = list(schedulers)
        self._milestones = [self._count("a milestone", epoch, least=0) for epoch in milestones]
        if len(self._milestones) != len(self._schedulers) - 1 or self._milestones != sorted(self._milestones):
            raise ValueError(f"{self._name} needs one milestone between each two schedulers, in rising order.")
        if not all(isinstance(each, LRScheduler) and each.optimizer is optimizer for each in self._schedulers):
            raise ValueError(f"{self._name} takes schedulers of its own optimizer.")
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


def _linear(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * share))


_CURVES = {"cos": _cosine, "linear": _linear}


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
            total_steps = self._count("epochs", epochs) * self._count("steps_per_epoch", steps_per_epoch)
        if anneal_strategy not in _CURVES:
            raise ValueError(f"{self._name}: anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}.")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(f"{self._name}: {type(optimizer).__name__} has no momentum. Pass cycle_momentum=False.")
        self.total_steps, self.cycle_momentum = self._count("total_steps", total_steps), cycle_momentum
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
