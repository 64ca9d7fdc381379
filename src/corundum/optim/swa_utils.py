"""Running averages of a model's weights: stochastic weight averaging, and exponential moving averages."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from corundum import nn, ops
from corundum.checks import require_fraction
from corundum.ir.dtypes import int64
from corundum.ir.errors import ShapeError
from corundum.nn.parametrization import unwrapped
from corundum.tensor import Tensor, no_grad

__all__ = ["AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]

Average = Callable[[Tensor, Tensor, Tensor], Tensor]
MultiAverage = Callable[[list[Tensor], list[Tensor], Tensor], None]


def _equal_average(average: Tensor, new: Tensor, count: Tensor) -> Tensor:
    wide = average._wide()
    return wide + (new - wide) / (count + 1).astype(wide.dtype)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that gives `decay * average + (1 - decay) * new`."""
    require_fraction("An exponential moving average", "decay", decay)
    return lambda average, new, _: average._wide() + (new._wide() - average) * (1 - decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    function = get_ema_avg_fn(decay)

    @no_grad()
    def update(averages: list[Tensor], latest: list[Tensor], count: Tensor) -> None:
        for average, new in zip(averages, latest, strict=True):
            average.copy_(function(average, new, count))

    return update


class AveragedModel(nn.Module):
    """A copy of `model`, as `module`, whose parameters are the mean of all that `update_parameters` has seen.

    For another average, `avg_fn(average, new, n_averaged)` returns one tensor's, or `multi_avg_fn` updates a list of
    them in place. Buffers are averaged with `use_buffers`, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: nn.Module,
        device: str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(model := unwrapped(model), nn.Module):
            raise TypeError(f"AveragedModel takes a module, not a {type(model).__name__}.")
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel takes avg_fn or multi_avg_fn, not both.")
        self.module = deepcopy(model) if device is None else deepcopy(model).to(device)
        self.module.zero_grad()
        self.register_buffer("n_averaged", ops.zeros((), dtype=int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module(*arguments, **keywords)

    @no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        """Take the present weights of `model` into the average; the first call copies them. It can be compiled."""
        own, given = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if [x.shape for x in own] != [x.shape for x in given]:
            raise ShapeError("update_parameters: this model has other parameters or buffers than the averaged one.")
        given = [new._on(x.device) for x, new in zip(own, given, strict=True)]
        count = len(own) if self.use_buffers else len(list(self.module.parameters()))
        if self.multi_avg_fn is not None:
            self.multi_avg_fn(own[:count], given[:count], self.n_averaged)
        first, function = self.n_averaged == 0, self.avg_fn or _equal_average
        for x, new in zip(own[:count], given, strict=False):
            x.copy_(ops.where(first, new, x if self.multi_avg_fn else function(x, new, self.n_averaged)))
        for x, new in zip(own[count:], given[count:], strict=True):
            x.copy_(new)
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: str | None = None) -> None:
    """Find the statistics of each batch norm anew, in one pass. A batch is the input, or a sequence that begins so."""
    layers = [x for x in model.modules() if isinstance(x, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)]
    if not layers:
        return
    momenta, modes = [layer.momentum for layer in layers], [(each, each.training) for each in model.modules()]
    try:
        model.train()
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum = None
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else x.to(device))
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
        for each, mode in modes:
            each.training = mode
