"""Internal: the `corundum` command, which parses arguments, calls the library, and shows progress and results."""

from corundum.cli.app import main

__all__ = ["main"]
