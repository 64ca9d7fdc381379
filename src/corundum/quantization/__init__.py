"""Models with weights of 8 or 4 bits: making one, seeing what became of each layer, and saving it."""

from corundum.quantization.files import save
from corundum.quantization.model import quantize, report
from corundum.quantization.reports import LayerReport, Report

__all__ = ["LayerReport", "Report", "quantize", "report", "save"]
