"""Reading ONNX files as modules, and writing modules as ONNX files."""

from importlib import import_module
from typing import TYPE_CHECKING

from corundum.collector import long_lived

with long_lived():  # These import most of corundum.
    from corundum.ir.errors import ExportError
    from corundum.onnx.reader.errors import UnsupportedModelError
    from corundum.onnx.reader.graph import ValueInfo
    from corundum.onnx.reader.module import OnnxModule, load

__all__ = ["ExportError", "FixedBatchWarning", "OnnxModule", "UnsupportedModelError", "ValueInfo", "export", "load"]

if TYPE_CHECKING:
    from corundum.onnx.exporting import FixedBatchWarning, export
else:

    def __getattr__(name):
        """The exporter loads on first use, so that a program which only runs a file starts sooner."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.exporting"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
