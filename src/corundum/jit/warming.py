"""Compiling a function for a range of sizes before its first call."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from math import prod

from corundum import checks
from corundum.jit.cache import TraceCache
from corundum.jit.calls import CallArguments
from corundum.jit.locking import Claim
from corundum.jit.symbolic_trace import SymbolicTrace

MOST_SHAPES = 1 << 24
"""Each takes some microseconds, unless it needs a new plan."""


def warm(cache: TraceCache, lengths: Mapping[str, Iterable[int]], example: CallArguments) -> None:
    names = cache.axes.names if cache.axes else set()
    if cache.axes is None or not names.issuperset(lengths):
        raise ValueError(f"warm: the axes that compile's dynamic_axes names are {sorted(names)}, not {[*lengths]}.")
    ranges = [
        x if isinstance(x, range) else [checks.count("warm", name, n, 0) for n in x] for name, x in lengths.items()
    ]
    if (shapes := prod(map(len, ranges))) > MOST_SHAPES:
        raise ValueError(
            f"warm takes at most {MOST_SHAPES:,} shapes, and these ranges have {shapes:,}. Give them steps."
        )
    warmed: dict[tuple[tuple[int, ...], ...], list[Callable[[Mapping[str, int]], bool]]] = {}
    # The largest come first, so that the arena grows once.
    for point in product(*(sorted(each, reverse=True) for each in ranges)):
        named = dict(zip(lengths, point, strict=True))
        known = warmed.setdefault(tuple((n < 1, (n - 1).bit_length()) for n in point), [])
        if not any(covers(named) for covers in known):
            known.append(_load(cache, cache.axes.resized(example, named)))


def _load(cache: TraceCache, call: CallArguments) -> Callable[[Mapping[str, int]], bool]:
    """Compile for one call. Gives a test of whether that serves other lengths in the same buckets."""
    claim = Claim()
    try:
        compiled, _, _, inputs = cache.match(call, claim)
        trace = cache.trace_of(compiled)
    finally:
        claim.release()
    compiled.load()
    compiled.blueprint.load().warm(inputs)
    if not isinstance(trace, SymbolicTrace):
        return lambda _: False

    def covers(lengths: Mapping[str, int]) -> bool:
        pairs = zip(trace.scope.symbols, compiled.values, strict=True)
        values = tuple([lengths.get(symbol.name, value) for symbol, value in pairs])
        return bool(trace.evaluate(values)) and trace.blueprints.covers(values)

    return covers
