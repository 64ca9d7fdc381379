"""The one stream of random numbers. Its state is a tensor, so a compiled step advances it as eager code does."""

import operator
import os
from collections.abc import Callable
from math import prod
from typing import Any, Concatenate, ParamSpec

from corundum.backends import backend_for
from corundum.ir.dtypes import DType, uint64
from corundum.ir.errors import DTypeError
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.jit import claiming, outside_trace
from corundum.locks import lock_for
from corundum.primitives.random import INCREMENT, MODULUS, Random, Scramble
from corundum.tensor import Tensor, asarray
from corundum.tensor.replay.sites import replayed

P = ParamSpec("P")

_state: Tensor | None = None  # Made on first use, so that importing corundum starts no back end.


def _current() -> Tensor:
    global _state
    if _state is None:
        with lock_for(_current), outside_trace():
            if _state is None:
                _state = asarray(int.from_bytes(os.urandom(8)), dtype=uint64)
    return _state


class Stream:
    """The numbers that follow a state. Every device draws from this one stream, and finds the same numbers."""

    def __init__(self, state: Tensor) -> None:
        self.state = state

    def draw(self, shape: Shape, dtype: DType, device: str = "cpu") -> Tensor:
        """The next numbers: uniform in [0, 1) for float32 and float64, and raw bits for uint64."""
        state, count = self.state, prod(shape)
        numbers = Random(shape, dtype)(state._on(backend_for(device).device))
        # A symbolic count is multiplied in the graph, as no size holds the product.
        step = state._constant(count, uint64) * INCREMENT if is_symbolic(count) else count * INCREMENT % MODULUS
        self.state = state + step
        return numbers


def sampler(function: Callable[Concatenate[Stream, P], Tensor]) -> Callable[P, Tensor]:
    """`function`, given the global stream. With the state as an argument it is pure, so it can be replayed whole."""

    @replayed
    def from_state(state: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> tuple[Tensor, Tensor]:
        stream = Stream(state)
        return function(stream, *args, **kwargs), stream.state

    def sample(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        state = _current()
        with claiming(writes=[state]):
            result, later = from_state(state, *args, **kwargs)
            state.copy_(later)
        return result

    return sample


draw = sampler(Stream.draw)


def manual_seed(seed: int) -> None:
    """Restart the stream. One seed gives the same numbers eagerly and compiled, with any number of threads."""
    # Scrambled, or the streams of seeds that lie a few increments apart would overlap.
    set_state(Scramble()(asarray(operator.index(seed) % MODULUS, dtype=uint64)))


def get_state() -> Tensor:
    """Where the stream is now, as a tensor that can be saved."""
    return _current().copy()


def set_state(state: Any) -> None:
    """Go back to where `get_state` was called."""
    given = asarray(state)
    if given.dtype != uint64 or given.ndim:
        raise DTypeError(f"The random state is a uint64[] tensor, as get_state gives, not {given.spec}.")
    with claiming(writes=[_current()]):
        _current().copy_(given)
