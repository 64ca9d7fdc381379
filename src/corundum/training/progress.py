"""Shows a run as it goes: a live bar on a terminal, plain lines anywhere else."""

import time
from typing import Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from corundum.training.metrics import Metrics, format_number, summary

_QUIET_SECONDS = 10  # The longest that a log goes without a line.


class ProgressDisplay:
    """Writes to `stream`, if there is one, inside its `with` block. An epoch has so many `batches`, if known."""

    def __init__(self, stream: TextIO | None, epochs: int, batches: int | None) -> None:
        self._epochs, self._batches = epochs, batches or 0
        self._last_line = time.perf_counter()
        self._first_report: tuple[float, int] | None = None
        self._console = Console(file=stream, quiet=stream is None, markup=False, highlight=False, soft_wrap=True)
        self._live = stream is not None and stream.isatty() and self._console.is_interactive
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=16),
            TaskProgressColumn(),
            TextColumn("{task.fields[status]}"),
            console=self._console,
            auto_refresh=False,  # A thread that drew it would take a core from the kernels, and be there at a fork.
            transient=True,
            redirect_stdout=False,
            disable=not self._live,
        )
        self._task = self._bar.add_task("", total=batches and epochs * batches, status="compiling")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def report(self, epoch: int, batch: int, loss: float, samples_per_second: float) -> None:
        """So many batches of an epoch, which counts from 1, are done."""
        now, done = time.perf_counter(), (epoch - 1) * self._batches + batch
        since, before = self._first_report = self._first_report or (now, done)  # Compiling says nothing of the pace.
        status = f"loss {format_number(loss)}  {samples_per_second:,.0f} samples/s"
        if self._batches and done > before:
            status += f"  {_clock((now - since) / (done - before) * (self._epochs * self._batches - done))} left"
        if self._live:
            self._bar.update(self._task, description=self._title(epoch), completed=done, status=status, refresh=True)
        elif now - self._last_line > _QUIET_SECONDS:
            place = f"{batch / self._batches:.0%}" if self._batches else f"batch {batch}"
            self._print(f"{self._title(epoch)}  {place}  {status}")

    def epoch_done(self, record: Metrics) -> None:
        held_out = f"  held-out {summary(record['validation'])}" if "validation" in record else ""
        self._print(
            f"{self._title(record['epoch'])}  loss {format_number(record['loss'])}{held_out}  {record['seconds']:.1f} s"
        )

    def _print(self, line: str) -> None:
        self._console.print(line)
        self._last_line = time.perf_counter()

    def _title(self, epoch: int) -> str:
        return f"epoch {epoch:{len(str(self._epochs))}}/{self._epochs}"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
