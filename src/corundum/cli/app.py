"""The commands, gathered, and the one place where a failure becomes a message."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import typer

from corundum.cli.info import info
from corundum.cli.train import train
from corundum.ir.errors import CorundumError

_INTERRUPTED = 130  # What shells report for Ctrl-C, and what typer exits with.

app = typer.Typer(
    help="Train neural networks with kernels compiled for this processor.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Plain errors keep a long path on one line.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(train)
app.command()(info)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Only a fault in corundum itself shows a traceback."""
    try:
        with _notes_on_stderr():
            app(arguments, prog_name="corundum")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Interrupted.", file=sys.stderr)
        raise
    except CorundumError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        _fail("There is not enough memory. Try a smaller --batch-size or a smaller model.")


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)


@contextmanager
def _notes_on_stderr() -> Iterator[None]:
    """Show what the library logs, such as that it is downloading."""
    log, handler = logging.getLogger("corundum"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
