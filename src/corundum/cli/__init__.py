"""Internal: the `corundum` command: it parses arguments, calls the library, and shows progress and results."""

from corundum.cli.app import main

__all__ = ["main"]
