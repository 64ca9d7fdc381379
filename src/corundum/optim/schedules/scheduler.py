"""What every schedule has: an optimizer, an epoch and a state dict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar

from corundum.checks import count
from corundum.jit import Hyperparameters
from corundum.jit.hyperparameters import change_afterwards
from corundum.optim.optimizer import Optimizer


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
        count(self._name, "last_epoch", last_epoch, least=-1)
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
        """How many steps the schedule has taken."""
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
        """Go on to the next epoch. In a compiled step, this must come after the optimizer's.

        It then takes effect when that step has run, so reading a rate later in the same step raises `TraceError`.
        """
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


def linear(start: float, end: float, share: float) -> float:
    return start + (end - start) * share
