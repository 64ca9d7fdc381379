"""Keeping the ranks' copies of a model the same."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from corundum import nn, random
from corundum.distributed.buckets import Summand, summed
from corundum.distributed.channel import MpiChannel
from corundum.distributed.launch import current_channel
from corundum.ir.dtypes import compute_dtype, int64, is_floating, uint64
from corundum.ir.errors import RankError, TraceError
from corundum.ir.spec import row_major
from corundum.ops import asarray, zeros_like
from corundum.primitives.collectives import AllReduce
from corundum.primitives.random import INCREMENT
from corundum.tensor import Tensor, is_tracing, no_grad

Named: TypeAlias = Sequence[tuple[str, Tensor]]

_STATISTIC = re.compile("(running|moving)_(mean|var|avg)")
_DRAWS_APART = 2**48
"""Each rank's random stream is rank 0's, so much further on. A resumed run can thus tell them all from that one."""


def replicate(model: nn.Module | Iterable[Tensor]) -> None:
    """Before training, give every rank rank 0's module or tensors, and a random stream of its own.

    Call it once, after any `manual_seed`.
    """
    parameters = _parameters("replicate", model)
    require_outside_step("replicate")
    if channel := current_channel():
        copy_from_leader(channel, [*parameters, *(saved_buffers(model) if isinstance(model, nn.Module) else ())])
        spread_random_streams(channel)
        channel.has_replicas = True


def average_gradients(model: nn.Module | Iterable[Tensor], *, share: float | None = None) -> None:
    """Between `backward` and the optimizer, replace the gradients of a module, or of tensors, by their means.

    A module's running statistics are averaged too. `share` is this rank's part of the global batch, if the parts are
    not equal; the shares must add up to 1. In a compiled step, sums travel between hosts during the backward pass.

    Call it before clipping. In a compiled step, the same parameters must have gradients on every rank. Eagerly, a
    missing one counts as zero.
    """
    if share is not None and not (isinstance(share, Real) and 0 <= share <= 1):
        raise ValueError(f"average_gradients: share is this rank's part of the batch, from 0 to 1, not {share!r:.60}.")
    parameters = _parameters("average_gradients", model)
    if channel := current_channel():
        if not channel.has_replicas:
            raise RankError("The ranks may have different weights. Call replicate(model) once, before the first step.")
        share = 1 / channel.size if share is None else float(share)
        combine(channel, parameters, share, running_statistics(model) if isinstance(model, nn.Module) else [], share)


def _parameters(caller: str, model: Any) -> Named:
    if isinstance(model, nn.Module):
        return list(model.named_parameters())
    tensors = list(model) if isinstance(model, Iterable) and not isinstance(model, Tensor) else [model]
    if not tensors:
        raise ValueError(f"{caller} was given no parameters. Has an earlier call used up their iterator?")
    if strays := [type(x).__name__ for x in tensors if not isinstance(x, Tensor)]:
        raise TypeError(f"{caller} takes a module or tensors, not a {strays[0]}.")
    return numbered(tensors)


@no_grad()
def combine(channel: MpiChannel, parameters: Named, factor: float, statistics: Named, share: float) -> None:
    """Sum the gradients, each times `factor`, and the statistics, each times `share`."""
    if not is_tracing():
        _fill_missing_gradients(channel, parameters)
    # The backward pass meets the parameters from the last to the first.
    gradients = [(name, x, x.grad) for name, x in reversed(parameters) if x.grad is not None]
    terms = [_term(name, x, share, like=x) for name, x in statistics]
    terms += [_term(f"the gradient of {name}", grad, factor, like=x) for name, x, grad in gradients]
    totals = iter(summed(channel, terms))
    for _, statistic in statistics:
        statistic.copy_(next(totals).astype(statistic.dtype))
    for _, parameter, _ in gradients:
        parameter.grad = Tensor(next(totals).astype(parameter.dtype))


def _term(name: str, x: Tensor, weight: float, like: Tensor) -> Summand:
    x = x.astype(compute_dtype(x.dtype))
    if weight != 1:
        x = x * weight if weight else zeros_like(x)  # A product with zero would keep NaN.
    return Summand(name, x, like._order() or row_major(x.ndim))


def _fill_missing_gradients(channel: MpiChannel, parameters: Named) -> None:
    """Eager code can branch on its data, so that a parameter has a gradient on some ranks only."""
    own = np.array([x.grad is not None for _, x in parameters], int64)
    holders = AllReduce(channel, "which parameters have gradients").reference(own)
    for (_, parameter), count in zip(parameters, holders.tolist(), strict=True):
        if count and parameter.grad is None:
            parameter.grad = zeros_like(parameter)


def numbered(parameters: Iterable[Tensor]) -> Named:
    return [(f"parameter {number}", parameter) for number, parameter in enumerate(parameters)]


def running_statistics(model: nn.Module) -> Named:
    """Those of the layers that are in training mode. A frozen one stays as it is, bit for bit."""
    return [
        (name, buffer)
        for path, module in model.named_modules()
        for name, buffer in module.named_buffers(path, recurse=False)
        if module.training and is_floating(buffer.dtype) and _STATISTIC.search(name.removeprefix(path))
    ]


def saved_buffers(model: nn.Module) -> Named:
    """Not the others, such as a carried hidden state, which belong to a rank's own samples."""
    saved = model.state_dict().keys()
    return [(name, buffer) for name, buffer in model.named_buffers() if name in saved]


@no_grad()
def copy_from_leader(channel: MpiChannel, tensors: Named) -> None:
    own = [f"{name} as {x.dtype}{list(x.shape)}" for name, x in tensors]
    leaders = channel.broadcast("the outline of the model", own)
    differences = (pair for pair in zip_longest(own, leaders, fillvalue="nothing more") if pair[0] != pair[1])
    for rank, pair in enumerate(channel.collect("the outline of the model", next(differences, None))):
        if pair:
            raise RankError(f"Rank {rank} has {pair[0]}, where rank 0 has {pair[1]}. All need the same model.")
    for name, x in tensors:
        values = channel.broadcast(name, None if channel.rank else np.asarray(x.detach()))
        if channel.rank:
            x.copy_(asarray(values, device=x.device))


def spread_random_streams(channel: MpiChannel) -> None:
    leaders = channel.gather("the random state", int(random.get_state()))[0]
    random.set_state(asarray((leaders + channel.rank * _DRAWS_APART * INCREMENT) % 2**64, dtype=uint64))


def require_outside_step(name: str) -> None:
    if is_tracing():
        raise TraceError(f"{name} would happen only while the step is traced. Call it outside the compiled step.")
