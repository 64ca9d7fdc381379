"""Loops and branches, which are refused."""

from typing import NoReturn

from corundum.onnx.graph import ExportError
from corundum.onnx.lowering import ExportedValue, rule
from corundum.primitives.control_flow import Cond, ControlFlow, Scan, While


@rule(Scan, Cond, While)
def _refuse(primitive: ControlFlow, *_: ExportedValue) -> NoReturn:
    raise ExportError("loops and branches are not exported. Write the loop in Python, or choose with where")
