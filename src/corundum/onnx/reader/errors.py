"""The error for a file that is whole, and that corundum cannot run."""

from corundum.ir.errors import FormatError


class UnsupportedModelError(FormatError, NotImplementedError):
    """An ONNX file needs operators, attributes or types that corundum lacks. The message lists them all."""
