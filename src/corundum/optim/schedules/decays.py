"""Schedules that are a function of the epoch."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from corundum.checks import count
from corundum.optim.optimizer import Optimizer
from corundum.optim.schedules.scheduler import LRScheduler, linear


class _Multiplying(LRScheduler):
    """Multiplies the rates as it finds them, so that several schedules on one optimizer compound."""

    def _factor(self, epoch: int) -> float:
        raise AssertionError("a subclass has the factor")

    def get_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.get_last_lr()]


class StepLR(_Multiplying):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = count(self._name, "step_size", step_size), self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and not epoch % self.step_size else 1


class MultiStepLR(_Multiplying):
    """Multiplies by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = dict(Counter(count(self._name, "a milestone", epoch, least=0) for epoch in milestones))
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
        self.total_iters = count(self._name, "total_iters", total_iters)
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
        self.total_iters = count(self._name, "total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if not epoch or epoch > self.total_iters:
            return 1 if epoch else self.start_factor
        now, before = (linear(self.start_factor, self.end_factor, n / self.total_iters) for n in (epoch, epoch - 1))
        return now / before


class PolynomialLR(_Multiplying):
    """The rate times `(1 - epoch / total_iters) ** power`, and zero from then on."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = count(self._name, "total_iters", total_iters), self._number("power", power)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return math.pow(left / (left + 1), self.power) if epoch and left >= 0 else 1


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


class MultiplicativeLR(LambdaLR):
    """Multiplies by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        pairs = zip(self.get_last_lr(), self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) if self.last_epoch else rate for rate, factor in pairs]
