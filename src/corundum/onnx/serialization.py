"""Naming a graph's values, and writing it as ONNX's protocol buffer."""

import hashlib
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from corundum.ir.dtypes import Array, DType
from corundum.ir.spec import Spec
from corundum.onnx.graph import ExportError, OnnxNode, OnnxValue, Subgraph, topological_order
from corundum.onnx.lowering import emit
from corundum.storage.atomic import replacing, write_atomically
from corundum.version import __version__
from corundum.wording import install

_VERSIONS, _INT4_VERSIONS = (20, 9), (21, 10)  # Opset and IR. Newer ones would shut out older runtimes for nothing.
_LARGEST_FILE = 2**31 - 2**24  # A protocol buffer ends at 2 GiB, and the nodes need some room.
_SMALL = 64  # Elements up to which equal constants are stored once.
_SMALLEST_EXTERNAL = 1024  # In bytes. Shape inference reads the values of small constants.
_ALIGNMENT = 1 << 16  # So that a runtime can map a large weight into memory, on Windows too.
_PIECE = 1 << 24


class ValueInfo(NamedTuple):
    """An input or an output of the graph, as ONNX declares it."""

    name: str
    onnx: OnnxValue
    dtype: DType
    shape: Sequence[int | str | None]


class Model(NamedTuple):
    """A protocol buffer that still lacks its constants, and those by their names."""

    proto: Any
    constants: dict[str, Array]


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
        if array.size > _SMALL and array.itemsize == 1:  # Or it packs them anew, if they are quantised.
            contents = hashlib.sha256(array.tobytes()).digest()
        key = value.name, array.dtype, array.shape, contents
        if key not in self._stored:
            self._stored[key] = self.unique(value.name or "constant")
            self.constants[self._stored[key]] = array
        return self._stored[key]


def named(title: str, inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo]) -> Model:
    """A model that ONNX's checker has passed."""
    onnx, names = library(), _Names([*inputs, *outputs])
    graph = _graph(title, inputs, outputs, names)
    opset, ir_version = _INT4_VERSIONS if any(map(_is_int4, names.constants.values())) else _VERSIONS
    model = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", opset)],
        ir_version=ir_version,
        producer_name="corundum",
        producer_version=__version__,
    )
    for name, array in names.constants.items():
        if array.nbytes >= _SMALLEST_EXTERNAL:  # For the checker it is an input, which takes no memory.
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, _code(array.dtype), array.shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"ONNX does not allow this graph of {title}: {str(error).strip()}") from None
    del model.graph.input[len(inputs) :], model.graph.initializer[:]
    return Model(model, names.constants)


def data_path(path: Path) -> Path:
    """Where a model that is too large for one file has its weights."""
    return path.with_name(f"{path.name}.data")


def write(model: Model, path: Path) -> None:
    onnx, (proto, constants) = library(), model
    if proto.ByteSize() + sum(map(_size, constants.values())) <= _LARGEST_FILE:
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
        write_atomically(path, proto.SerializeToString())
        return
    with replacing(path) as file, replacing(data_path(path)) as data:  # Neither is replaced until both are written.
        for name, array in constants.items():
            if array.nbytes < _SMALLEST_EXTERNAL:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
                continue
            data.write(bytes(-data.tell() % (_ALIGNMENT if array.nbytes >= 16 * _ALIGNMENT else 64)))
            tensor = proto.graph.initializer.add(name=name, data_type=_code(array.dtype), dims=array.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", data_path(path).name), ("offset", data.tell()), ("length", _size(array))):
                tensor.external_data.add(key=key, value=str(value))
            data.writelines(_pieces(array))
        file.write(proto.SerializeToString())
        file.flush()


def _is_int4(array: Array) -> bool:
    """NumPy gives each element a byte, and a file half of one."""
    return bool(array.dtype == ml_dtypes.int4)


def _size(array: Array) -> int:
    return (array.size + 1) // 2 if _is_int4(array) else array.nbytes


def _pieces(array: Array) -> Iterator[bytes]:
    """Its bytes in row-major order. Only int4 is copied whole."""
    if _is_int4(array):
        yield library().numpy_helper.from_array(array).raw_data
    elif array.nbytes <= _PIECE:
        yield array.tobytes()
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        for half in np.array_split(array, 2):
            yield from _pieces(half)


def _code(dtype: DType) -> int:
    return int(library().helper.np_dtype_to_tensor_dtype(dtype))


def _graph(
    title: str,
    inputs: Sequence[ValueInfo],
    outputs: Sequence[ValueInfo],
    names: _Names,
    captured: Container[OnnxValue] = (),
) -> Any:
    helper = library().helper

    def loop_carried(side: Sequence[tuple[OnnxValue, Spec]]) -> list[ValueInfo]:
        return [ValueInfo(names.unique("carried"), value, spec.dtype, [None] * spec.ndim) for value, spec in side]

    def attribute(value: Any) -> Any:
        if isinstance(value, Subgraph):
            sides = loop_carried(value.inputs), loop_carried(value.outputs)
            return _graph(names.unique("body"), *sides, names, set(value.captured))
        return _code(value) if isinstance(value, np.dtype) else value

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
    return helper.make_graph([node_proto(node) for node in topological_order(results, captured)], title, *declared)
