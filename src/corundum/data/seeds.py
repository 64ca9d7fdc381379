"""Randomness that is a pure function of a seed, an epoch and a sample, and so needs no state to be saved."""

import operator
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

import corundum.random
from corundum.ir.dtypes import Array, uint64
from corundum.primitives.random import INCREMENT, MODULUS, Scramble
from corundum.random.generator import draw

T = TypeVar("T")

_scramble = Scramble().reference


def keys_of(seed: int, numbers: Array) -> Array:
    """64 random bits for each of `numbers`, which differ wherever those do."""
    keys: Array = _scramble(numbers.astype(uint64) * INCREMENT + _start(seed))
    return keys


@lru_cache(8)
def _start(seed: int) -> Array:
    start: Array = _scramble(np.array([seed % MODULUS], uint64)) + INCREMENT
    return start


def derive(seed: int, number: int) -> int:
    """One of the independent seeds that follow from `seed`."""
    return int(keys_of(seed, np.array([number]))[0])


def permutation(seed: int, count: int) -> Array:
    """Unlike NumPy's own, it stays the same from one version of NumPy to the next."""
    return keys_of(seed, np.arange(count)).argsort()


def check_seed(seed: int | None, generator: np.random.Generator | None) -> int | None:
    if generator is not None and not isinstance(generator, np.random.Generator):
        raise TypeError(f"generator must be a numpy.random.Generator, not {generator!r:.60}. Or give seed=42.")
    if seed is not None and generator is not None:
        raise ValueError("Give a seed or a generator, not both.")
    return None if seed is None else operator.index(seed)


def draw_seed(generator: np.random.Generator | None) -> int:
    """From `generator`, or else from the stream that `manual_seed` restarts."""
    return int(draw((), uint64) if generator is None else generator.integers(MODULUS, dtype=uint64))


class _GlobalGenerator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], None]
    seed: Callable[[int], None]


def _numpy_state() -> tuple[Any, ...]:
    name, words, *rest = np.random.get_state()  # noqa: NPY002
    return name, np.asarray(words).tobytes(), *rest


def _set_numpy_state(state: tuple[Any, ...]) -> None:
    name, words, position, has_spare, spare = state
    np.random.set_state((name, np.frombuffer(words, np.uint32), position, has_spare, spare))  # noqa: NPY002


_GLOBAL_GENERATORS = (
    _GlobalGenerator(random.getstate, random.setstate, random.seed),
    # Other bits than Python's, whose generator is the same twister.
    _GlobalGenerator(_numpy_state, _set_numpy_state, lambda key: np.random.seed(key >> 32)),  # noqa: NPY002
    _GlobalGenerator(
        lambda: int(corundum.random.get_state()),
        lambda state: corundum.random.set_state(np.array(state, uint64)),
        corundum.random.manual_seed,
    ),
)


def seeded(items: Iterator[T], key: int) -> Generator[T, None, None]:
    """`items`, whose code has the global generators to itself, seeded with `key`. Unlike in `Seeder`, it runs once."""
    own: list[Any] = []
    while True:
        outer = [generator.get_state() for generator in _GLOBAL_GENERATORS]
        try:
            for position, generator in enumerate(_GLOBAL_GENERATORS):
                generator.set_state(own[position]) if own else generator.seed(key)
            found = list(islice(items, 1))
            own = [generator.get_state() for generator in _GLOBAL_GENERATORS]
        finally:
            for generator, state in zip(_GLOBAL_GENERATORS, outer, strict=True):
                generator.set_state(state)
        if not found:
            return
        yield found[0]


class Seeder:
    """Runs users' code with the global generators of Python, NumPy and corundum seeded, and leaves them as they were.

    Seeding all three takes longer than reading most samples. So only those that the code has been seen to draw from are
    seeded, and work that reveals one more is done again.
    """

    def __init__(self) -> None:
        self._used: set[int] = set()

    def seed(self, key: int) -> None:
        for position in self._used:
            _GLOBAL_GENERATORS[position].seed(key)

    def run(self, work: Callable[[], T]) -> T:
        """`work` calls `seed` before each of its parts."""
        states = [generator.get_state() for generator in _GLOBAL_GENERATORS]
        try:
            result = work()
            while revealed := self._moved_unseeded(states):
                self._used |= revealed
                result = work()
            return result
        finally:
            for position in self._used:
                _GLOBAL_GENERATORS[position].set_state(states[position])

    def _moved_unseeded(self, states: Sequence[Any]) -> set[int]:
        unseeded = set(range(len(states))) - self._used
        return {position for position in unseeded if _GLOBAL_GENERATORS[position].get_state() != states[position]}
