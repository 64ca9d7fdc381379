"""Internal: holding back signals, so that Ctrl-C cannot come between the writes of one call."""

import _signal  # type: ignore[import-not-found]  # The public wrappers convert enums, which takes ten times as long.
import signal
import threading
from types import FrameType
from typing import Any

_SIGNALS = list(map(int, signal.Signals))
_known: tuple[list[Any], list[tuple[int, Any]]] = [], []
"""The handlers as last seen, and those of them that are Python's functions, with their signals."""
_deferring: "DeferredSignals | None" = None


class DeferredSignals:
    """In this block, Python's signal handlers wait for its end. They run only in the main thread."""

    __slots__ = ("_handlers", "_pending")

    def __enter__(self) -> None:
        global _known, _deferring
        self._handlers: list[tuple[int, Any]] = []
        self._pending: dict[int, FrameType | None] | None = None
        if threading.get_ident() != threading.main_thread().ident:
            return
        if (current := list(map(_signal.getsignal, _SIGNALS))) != _known[0]:
            _known = current, [pair for pair in zip(_SIGNALS, current, strict=True) if callable(pair[1])]
        self._handlers = _known[1]
        try:
            for number, _ in self._handlers:
                _signal.signal(number, self._handle)
        except BaseException:
            self.__exit__()
            raise
        self._pending, _deferring = {}, self

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._pending is None:  # Outside the block, while the handlers are being swapped.
            dict(self._handlers)[number](number, frame)
        else:
            self._pending[number] = frame

    def __exit__(self, *_: object) -> None:
        pending = self._pending
        try:
            for number, handler in self._handlers:
                _signal.signal(number, handler)
        finally:
            self._pending = None
        for number, frame in (pending or {}).items():
            self._handle(number, frame)


def deliver_signals() -> None:
    """Run the handlers that are waiting. This is for a loop that may never end, before its call has written."""
    if _deferring is not None and threading.get_ident() == threading.main_thread().ident:
        while pending := _deferring._pending:
            number, frame = pending.popitem()
            dict(_deferring._handlers)[number](number, frame)
