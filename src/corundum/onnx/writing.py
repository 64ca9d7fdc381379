"""Naming a graph's wires, and writing it as ONNX's protocol buffer."""

from collections import Counter
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.dtypes import DType
from corundum.ir.spec import Spec
from corundum.onnx.terms import emit
from corundum.onnx.wires import Body, ExportError, OnnxValue, Operation, in_order
from corundum.version import __version__
from corundum.wording import install

OPSET = 20
_IR_VERSION = 9  # That of the opset. A newer one would shut out older runtimes for nothing.
_LARGEST_FILE = 2**31 - 2**24  # A protocol buffer ends at 2 GiB, and the nodes need some room.
_SMALL = 64  # Elements up to which equal constants are stored once.


class Port(NamedTuple):
    """An input or an output of the graph."""

    name: str
    wire: OnnxValue
    dtype: DType
    shape: Sequence[int | str | None]


def library() -> Any:
    try:
        return import_module("onnx")
    except ModuleNotFoundError:
        raise ExportError(f"Exporting needs the package onnx. {install('onnx')}") from None


class _Names:
    """Gives each wire a name of its own, and gathers the constants."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.given: dict[OnnxValue, str] = {}
        self._taken, self._counts = {port.name for port in ports}, Counter[str]()
        self._stored: dict[Hashable, str] = {}
        self.constants: dict[str, Any] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name

    def __call__(self, wire: OnnxValue | None) -> str:
        if wire is None:
            return ""
        if wire not in self.given:
            self.given[wire] = self.unique(wire.operation.kind.lower()) if wire.operation else self._constant(wire)
        return self.given[wire]

    def _constant(self, wire: OnnxValue) -> str:
        array = wire.array
        assert array is not None
        # Each call of a layer reshapes its weights anew, into views of the same memory.
        contents = array.tobytes() if array.size <= _SMALL else (array.ctypes.data, array.strides)
        key = wire.name, array.dtype, array.shape, contents
        if key not in self._stored:
            self._stored[key] = self.unique(wire.name or "constant")
            self.constants[self._stored[key]] = array
        return self._stored[key]


def serialize(title: str, inputs: Sequence[Port], outputs: Sequence[Port]) -> bytes:
    """The bytes of a model that ONNX's checker has passed."""
    onnx, names = library(), _Names([*inputs, *outputs])
    graph = _graph(title, inputs, outputs, names)
    if (size := sum(array.nbytes for array in names.constants.values())) > _LARGEST_FILE:
        raise ExportError(f"The weights of {title} take {size:,} bytes, and one ONNX file holds less than 2 GiB.")
    model = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="corundum",
        producer_version=__version__,
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in names.constants.items())
    content: bytes = model.SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"ONNX does not allow this graph of {title}: {str(error).strip()}") from None
    return content


def _graph(title: str, inputs: Sequence[Port], outputs: Sequence[Port], names: _Names) -> Any:
    helper = library().helper

    def carried(side: Sequence[tuple[OnnxValue, Spec]]) -> list[Port]:
        return [Port(names.unique("carried"), wire, spec.dtype, [None] * spec.ndim) for wire, spec in side]

    def attribute(value: Any) -> Any:
        if isinstance(value, Body):
            return _graph(names.unique("body"), carried(value.inputs), carried(value.outputs), names)
        return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value

    def node(operation: Operation) -> Any:
        attributes = {key: attribute(value) for key, value in operation.attributes.items()}
        reads, writes = ([names(wire) for wire in wires] for wires in (operation.inputs, operation.outputs))
        return helper.make_node(operation.kind, reads, writes, names.unique(operation.kind), **attributes)

    for port in inputs:
        names.given[port.wire] = port.name
    results = []
    for port in outputs:  # Each gives its name to a node's result, so it needs one to itself.
        results.append(
            port.wire if port.wire.operation and port.wire not in names.given else emit("Identity", port.wire)
        )
        names.given[results[-1]] = port.name
    declared = (
        [helper.make_tensor_value_info(port.name, attribute(port.dtype), port.shape) for port in side]
        for side in (inputs, outputs)
    )
    return helper.make_graph([node(operation) for operation in in_order(results)], title, *declared)
