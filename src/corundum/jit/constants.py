"""`assume_constant`, the way to tell a trace that an answer from outside will not change."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from corundum.jit.trace import current_trace


@contextmanager
def assume_constant() -> Iterator[None]:
    """In a compiled step, allow what would be refused because its answer may change, such as reading a file.

    It runs when the step is traced, and every call of that trace uses the same answer. This is a context manager and
    a decorator, and does nothing in eager code.

    It is not needed for output, a clock reading that is only printed or logged, a generator that the step makes from a
    seed, a first import, or a function under `functools.cache`. A refused call is not made or is undone, except that an
    iterator loses the items that it gave to the trace.
    """
    if (trace := current_trace()) is None:
        yield
    else:
        with trace.assuming_constant(sys._getframe(2).f_code):
            yield
