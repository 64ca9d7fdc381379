"""The commands, gathered, and the one place where a failure becomes a message."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import typer

from corundum.cli.bench import bench
from corundum.cli.convert import convert
from corundum.cli.info import info
from corundum.cli.inspect import inspect
from corundum.cli.predict import predict
from corundum.cli.terminal import complain, explained, say
from corundum.cli.train import train
from corundum.distributed.launch import passed_to_leader
from corundum.ir.errors import CorundumError
from corundum.wording import extra_named_in

_INTERRUPTED = 130  # What shells report for Ctrl-C, and what typer exits with.

app = typer.Typer(
    help="Train, inspect, run and convert neural networks, with kernels compiled for this CPU.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Plain errors keep a long path on one line.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(train)
app.command()(inspect)
app.command()(predict)
app.command()(convert)
app.command()(bench)
app.command()(info)


def main(arguments: Sequence[str] | None = None, provide: Callable[[str], None] | None = None) -> None:
    """Run a command and exit. Only a fault in corundum itself shows a traceback.

    `provide` is given the extra for want of which the command failed. If it returns, the failure is reported.
    """
    try:
        with _notes_on_stderr():
            app(arguments, prog_name="corundum")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Interrupted.", file=sys.stderr)
        raise
    except (CorundumError, OSError) as error:
        if provide and (extra := extra_named_in(str(error))):
            provide(extra)
        if passed_to_leader(error):
            sys.exit(1)
        _fail(explained(error))
    except MemoryError:
        _fail("There is not enough memory. Try a smaller --batch-size, --input-shape or model.")


def _fail(message: str) -> NoReturn:
    complain("Error", message)
    sys.exit(1)


class _Notes(logging.Handler):
    """A note may name a user's file or column, which a terminal must show and not obey."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), stream=sys.stderr)


@contextmanager
def _notes_on_stderr() -> Iterator[None]:
    """Show what the library logs, such as that it is downloading, and its warnings without their source lines."""
    log, handler = logging.getLogger("corundum"), _Notes()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("Warning", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
