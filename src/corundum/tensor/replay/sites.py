"""Which calls are replayed: a polymorphic inline cache for each function and each spec of its first argument."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from corundum.interrupts import DeferredSignals
from corundum.ir.spec import Spec
from corundum.modes import modes
from corundum.tensor.replay.generation import generate
from corundum.tensor.replay.recording import Recording
from corundum.tensor.replay.signature import Signature, first_spec
from corundum.tensor.replay.source import Call, NotReplayableError
from corundum.tensor.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

PERIOD = 31
"""Of the calls that no replay takes, one in so many is sampled. A prime, so that a loop shows all its calls in turn."""
_MOST_REPLAYS, _MOST_SAMPLES = 8, 64


class Site:
    """`run` tries each replay in turn, and then the function. A signature that is sampled twice gets a replay."""

    __slots__ = ("_countdown", "_function", "_knows_first", "_period", "_replays", "_samples", "run")

    def __init__(self, function: Callable[..., Any], *, knows_first: bool = False) -> None:
        """With `knows_first`, all its calls have the same `first_spec`."""
        self._function, self._knows_first, self._replays = function, knows_first, 0
        self._countdown = self._period = PERIOD
        self._samples: dict[Hashable, int] = {}
        self.run: Call = self._plainly

    def _plainly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = self._function(*args, **kwargs)  # First, so that only calls that work are recorded.
        self._countdown -= 1
        if self._countdown <= 0 and not modes.detects_nans:
            self._countdown = self._period
            with suppress(NotReplayableError):
                self._sample(args, kwargs)
        return result

    def _sample(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        signature = Signature(args, kwargs, knows_first=self._knows_first)
        if len(self._samples) >= _MOST_SAMPLES:
            self._samples = {}
        count = self._samples[signature.key] = self._samples.get(signature.key, 0) + 1
        if count != 2:
            return
        with DeferredSignals():  # A handler would find tensors without values, and its exception would be lost.
            recording = Recording(self._function, args, kwargs)
        if self._replays >= _MOST_REPLAYS:  # It starts again, and more slowly, in case the signatures never settle.
            self.run, self._replays, self._samples, self._period = self._plainly, 0, {}, 2 * self._period + 1
        self.run, self._replays = generate(signature, recording, self.run, Site), self._replays + 1


@lru_cache(4096)
def site_of(function: Callable[..., Any], first: Spec | None) -> Site:
    return Site(function, knows_first=first is not None)


def replayed(function: F) -> F:
    """`function`, made quick for small eager calls that keep coming. Their results keep every bit.

    It must be pure: all that it does is to apply primitives, which follow from its tensors' specs and its other
    arguments. A call that reads values or layouts, uses a tensor from elsewhere or writes to one is just not replayed.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if modes.trace is not None:
            return function(*args, **kwargs)
        first = args[0]._data.spec if args and isinstance(args[0], Tensor) else first_spec(args)
        return site_of(function, first).run(args, kwargs)

    return cast(F, call)
