"""What is raised for a PyTorch model that corundum cannot take."""

from corundum.ir.errors import CorundumError


class UnsupportedModelError(CorundumError, NotImplementedError):
    """A model does something that cannot be imported, or is called in a way that it was not imported for."""


class RecordingError(Exception):
    """An operation cannot be part of a graph. The back end leaves it to PyTorch, and `from_torch` gives up."""

    def __init__(self, operator: str, reason: str) -> None:
        super().__init__(f"{operator}: {reason}")
        self.operator, self.reason = operator, reason
