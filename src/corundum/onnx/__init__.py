"""Reading ONNX files as modules, and writing modules as ONNX files."""

from corundum.onnx.exporting import FixedBatchWarning, export
from corundum.onnx.graph import ExportError
from corundum.onnx.reader.errors import UnsupportedModelError
from corundum.onnx.reader.graph import ValueInfo
from corundum.onnx.reader.module import OnnxModule, load

__all__ = ["ExportError", "FixedBatchWarning", "OnnxModule", "UnsupportedModelError", "ValueInfo", "export", "load"]
