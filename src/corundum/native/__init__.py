"""Writing a module as a native library, which a C program runs without Python."""

from corundum.ir.errors import ExportError
from corundum.native.exporting import export

__all__ = ["ExportError", "export"]
