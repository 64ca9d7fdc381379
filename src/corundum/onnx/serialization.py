"""Naming a graph's values, and writing it as ONNX's protocol buffer."""

from collections import Counter
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.dtypes import DType
from corundum.ir.spec import Spec
from corundum.onnx.graph import ExportError, OnnxNode, OnnxValue, Subgraph, topological_order
from corundum.onnx.lowering import emit
from corundum.version import __version__
from corundum.wording import install

OPSET = 20
_IR_VERSION = 9  # That of the opset. A newer one would shut out older runtimes for nothing.
_LARGEST_FILE = 2**31 - 2**24  # A protocol buffer ends at 2 GiB, and the nodes need some room.
_SMALL = 64  # Elements up to which equal constants are stored once.


class ValueInfo(NamedTuple):
    """An input or an output of the graph, as ONNX declares it."""

    name: str
    onnx: OnnxValue
    dtype: DType
    shape: Sequence[int | str | None]


def library() -> Any:
    try:
        return import_module("onnx")
    except ModuleNotFoundError:
        raise ExportError(f"Exporting needs the package onnx. {install('onnx')}") from None


class _Names:
    """Gives each value a name of its own, and gathers the constants."""

    def __init__(self, infos: Sequence[ValueInfo]) -> None:
        self.given: dict[OnnxValue, str] = {}
        self._taken, self._counts = {info.name for info in infos}, Counter[str]()
        self._stored: dict[Hashable, str] = {}
        self.constants: dict[str, Any] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name

    def __call__(self, value: OnnxValue | None) -> str:
        if value is None:
            return ""
        if value not in self.given:
            self.given[value] = self.unique(value.node.op_type.lower()) if value.node else self._constant(value)
        return self.given[value]

    def _constant(self, value: OnnxValue) -> str:
        array = value.array
        assert array is not None
        # Each call of a layer reshapes its weights anew, into views of the same memory.
        contents = array.tobytes() if array.size <= _SMALL else (array.ctypes.data, array.strides)
        key = value.name, array.dtype, array.shape, contents
        if key not in self._stored:
            self._stored[key] = self.unique(value.name or "constant")
            self.constants[self._stored[key]] = array
        return self._stored[key]


def serialize(title: str, inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo]) -> bytes:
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


def _graph(title: str, inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo], names: _Names) -> Any:
    helper = library().helper

    def loop_carried(side: Sequence[tuple[OnnxValue, Spec]]) -> list[ValueInfo]:
        return [ValueInfo(names.unique("carried"), value, spec.dtype, [None] * spec.ndim) for value, spec in side]

    def attribute(value: Any) -> Any:
        if isinstance(value, Subgraph):
            return _graph(names.unique("body"), loop_carried(value.inputs), loop_carried(value.outputs), names)
        return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value

    def node_proto(node: OnnxNode) -> Any:
        attributes = {key: attribute(each) for key, each in node.attributes.items()}
        reads, writes = ([names(value) for value in values] for values in (node.inputs, node.outputs))
        return helper.make_node(node.op_type, reads, writes, names.unique(node.op_type), **attributes)

    for info in inputs:
        names.given[info.onnx] = info.name
    results = []
    for info in outputs:  # Each gives its name to a node's result, so it needs one to itself.
        results.append(info.onnx if info.onnx.node and info.onnx not in names.given else emit("Identity", info.onnx))
        names.given[results[-1]] = info.name
    declared = (
        [helper.make_tensor_value_info(info.name, attribute(info.dtype), info.shape) for info in side]
        for side in (inputs, outputs)
    )
    return helper.make_graph([node_proto(node) for node in topological_order(results)], title, *declared)
