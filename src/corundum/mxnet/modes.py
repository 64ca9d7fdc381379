"""Whether this thread records for `autograd`, whether layers behave as in training, and whose shapes it uses."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from corundum.tensor import Tensor


class AutogradState(threading.local):
    def __init__(self) -> None:
        self.recording = False
        self.training = False
        self.np_shape = False


modes = AutogradState()


@contextmanager
def entered(*, recording: bool | None = None, training: bool | None = None) -> Iterator[None]:
    """Set the modes that are given, until the block ends."""
    before = modes.recording, modes.training
    modes.recording = modes.recording if recording is None else bool(recording)
    modes.training = modes.training if training is None else bool(training)
    try:
        yield
    finally:
        modes.recording, modes.training = before


@contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    """Inside this block, a result may have no axes, as in NumPy, and `nd.save` writes the format that allows that."""
    before, modes.np_shape = modes.np_shape, bool(active)
    try:
        yield
    finally:
        modes.np_shape = before


def is_np_shape() -> bool:
    """Whether shapes are NumPy's, in which `()` is a scalar and a length of 0 is empty, not unknown."""
    return modes.np_shape


def as_result(x: Tensor) -> Tensor:
    """Outside `np_shape`, MXNet gives a single number the shape (1,)."""
    return x if x.ndim or modes.np_shape else x.reshape(1)
