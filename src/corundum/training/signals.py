"""Deferring Ctrl-C and SIGTERM until a run has saved."""

import signal
import threading
import time
from types import FrameType
from typing import Any, NoReturn, Self

_DUPLICATE_SECONDS = 1
"""Launchers such as `timeout` signal both a process and its group, so one request can come twice."""


class StopSignals:
    """Inside its `with` block, `received` records a signal that would have ended the process."""

    def __init__(self, enabled: bool) -> None:
        self.received: signal.Signals | None = None
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._previous: dict[signal.Signals, Any] = {}
        self._since = 0.0

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            if signal.getsignal(number) is not None:  # One that was set outside Python could not be put back.
                self._previous[number] = signal.signal(number, self._record)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _record(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self.received, self._since = signal.Signals(number), time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _DUPLICATE_SECONDS:
            raise KeyboardInterrupt  # The user will not wait. The last checkpoint is whole.

    def deliver(self, number: signal.Signals) -> NoReturn:
        """End the run as the signal would have, after the program's own handler if it has one."""
        if callable(handler := self._previous.get(number)):
            handler(number, None)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
