"""Shows work as it goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


class ItemProgress:
    """A bar on a terminal for several items of work. Anywhere else, the results themselves show the progress."""

    def __init__(self, stream: TextIO, title: str, total: int) -> None:
        console = Console(file=stream)
        self._bar = Progress(
            TextColumn(title),
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeRemainingColumn(compact=True),
            console=console,
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not (total > 1 and stream.isatty() and console.is_interactive),
        )
        self._task = self._bar.add_task(title, total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def advance(self) -> None:
        self._bar.advance(self._task)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Take the bar away while lines are written, perhaps to another stream on the same terminal."""
        self._bar.stop()
        yield
        self._bar.start()
