"""Models with weights of 8 or 4 bits: making one, and seeing what became of each layer."""

from corundum.quantization.model import quantize, report
from corundum.quantization.reports import LayerReport, Report

__all__ = ["LayerReport", "Report", "quantize", "report"]
