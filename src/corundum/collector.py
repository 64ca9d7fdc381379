"""Internal: pausing Python's garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For work whose many objects stay alive. Scanning them repeatedly would take a third of planning's time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def long_lived() -> Iterator[None]:
    """For a large import. What it makes goes straight to the oldest generation, unscanned."""
    with gc_paused():
        yield
        if not gc.get_freeze_count():  # What the user has frozen stays so.
            gc.freeze()
            gc.unfreeze()
