"""Convolutions, attention and their gradients, each as a graph of one node in cuDNN."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, NamedTuple

from corundum.backends.cuda.libraries.loading import load
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.launch import UnsupportedCallError
from corundum.ir.dtypes import DType, bfloat16, compute_dtype, float16, float32, float64
from corundum.ir.errors import DeviceError
from corundum.ir.spec import Shape, StridedSpec
from corundum.primitives.nn.window import Window

ALIGNMENT = 16
"""What cuDNN's Python front end promises of every address. It has no way to promise less."""
LEAST_WORKSPACE_LIMIT = 256 << 20
WORKSPACE_PER_OPERAND_BYTE = 4
"""Room for an engine to transpose and widen its operands, but not for the gigabytes that transforms can ask for.

Nor for the matrix of scores, which attention's deterministic gradient holds on most GPUs.
"""
LIBRARIES = "cudart", "nvrtc", "cudnn"
"""cuDNN compiles its attention, and some of its convolutions, with NVRTC."""

_TYPES = {float16: "HALF", bfloat16: "BFLOAT16", float32: "FLOAT", float64: "DOUBLE"}


class GraphMethod(NamedTuple):
    """A method of cuDNN's graph, and what it calls its two operands."""

    method: str
    operands: tuple[str, str]


FORWARD = GraphMethod("conv_fprop", ("image", "weight"))
INPUT_GRADIENT = GraphMethod("conv_dgrad", ("loss", "filter"))
WEIGHT_GRADIENT = GraphMethod("conv_wgrad", ("image", "loss"))


class _Call(ABC):
    dtype: DType

    @abstractmethod
    def describe(self, graph: Any, types: Mapping[DType, Any]) -> list[Any]:
        """Add the node to the graph, and give the tensors that it reads, and then those that it writes."""

    @property
    def allows_tensor_cores(self) -> bool:
        return True

    def prepare(self, device: Device) -> "PreparedGraph":
        library = _library(device)
        try:
            return PreparedGraph(self, library)
        except (library.cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            raise UnsupportedCallError(
                f"cuDNN cannot compute {self} on {device.name}. Try float32, or a smaller batch. It says: {error}"
            ) from error


def _as_result(tensor: Any, shape: Shape, strides: Sequence[int], stored: Any) -> Any:
    return tensor.set_output(True).set_dim(list(shape)).set_stride(list(strides)).set_data_type(stored)


@dataclass(frozen=True)
class Convolve(_Call):
    """Over two or three image axes, with dense, channels-last arrays. cuDNN finds the groups from the shapes."""

    operation: GraphMethod
    shapes: tuple[Shape, ...]
    """Of the two operands and the result."""
    window: Window
    dtype: DType
    tf32: bool

    @property
    def allows_tensor_cores(self) -> bool:
        return self.dtype != float32 or self.tf32  # With float32 operands, they mean TF32.

    def describe(self, graph: Any, types: Mapping[DType, Any]) -> list[Any]:
        (method, names), (*shapes, shape), window, stored = self.operation, self.shapes, self.window, types[self.dtype]
        operands = [graph.tensor(dim=list(each), stride=_strides(each), data_type=stored) for each in shapes]
        result = getattr(graph, method)(
            **dict(zip(names, operands, strict=True)),
            pre_padding=list(window.before),
            post_padding=list(window.after),
            stride=list(window.stride),
            dilation=list(window.dilation),
        )
        return [*operands, _as_result(result, shape, _strides(shape), stored)]

    def __str__(self) -> str:
        first, second, _ = (f"{self.dtype}{list(shape)}" for shape in self.shapes)
        return f"{self.operation.method} of {first} and {second}"


@dataclass(frozen=True)
class Attend(_Call):
    """Fused attention over `[batch, heads, length, width]`, or its gradient.

    The first takes the query, the key and the value, and gives the result and each row's log-sum-exp. The second takes
    those three, the result, its gradient and the log-sum-exp, and gives the gradients of the three.
    """

    gradient: bool
    arrays: tuple[StridedSpec, ...]
    """The operands and then the results."""
    scale: float
    causal: bool
    dtype: DType

    def describe(self, graph: Any, types: Mapping[DType, Any]) -> list[Any]:
        names = ("q", "k", "v", "o", "dO", "stats") if self.gradient else ("q", "k", "v")
        operands = {
            name: graph.tensor(dim=list(spec.shape), stride=list(strides), data_type=types[spec.dtype])
            for name, (spec, strides) in zip(names, self.arrays, strict=False)
        }
        options = {"attn_scale": self.scale, "use_causal_mask": self.causal}
        if self.gradient:
            results = graph.sdpa_backward(**operands, **options, use_deterministic_algorithm=True)
        else:
            results = graph.sdpa(**operands, **options, generate_stats=True)
        pairs = zip(results, self.arrays[len(names) :], strict=True)
        return [
            *operands.values(),
            *(_as_result(x, spec.shape, steps, types[spec.dtype]) for x, (spec, steps) in pairs),
        ]

    def __str__(self) -> str:
        query, key = (f"{self.dtype}{list(each.spec.shape)}" for each in self.arrays[:2])
        return f"{'sdpa_backward' if self.gradient else 'sdpa'} of {query} and {key}"


class _Library:
    def __init__(self) -> None:
        # The front end would prefer a CUDA 12 runtime, if the machine had one too, to the one that is loaded here.
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", "libcudart.so.13")
        self.cudnn = load("cudnn", *LIBRARIES)
        try:
            self.handle = self.cudnn.create_handle()
        except RuntimeError as error:
            raise DeviceError(f"cuDNN did not start. The GPU may be out of memory. It says: {error}") from error


@cache
def _library(device: Device) -> _Library:
    """A handle belongs to the device that was current when it was made."""
    return _Library()


def _strides(shape: Shape) -> list[int]:
    """Channels last. cuDNN recognises a layout by its strides, so axes of length one need theirs too."""
    _, channels, *image = shape
    return [prod(shape[1:]), 1, *(channels * prod(image[axis + 1 :]) for axis in range(len(image)))]


class PreparedGraph:
    """The first engine in the ranking of cuDNN's heuristic that is deterministic and as precise as was asked.

    Timing the engines might find a faster one, but not the same one in every process, and so not the same results.
    """

    def __init__(self, call: _Call, library: _Library) -> None:
        self._call, self._cudnn, self._handle = call, library.cudnn, library.handle
        types = {dtype: getattr(self._cudnn.data_type, name) for dtype, name in _TYPES.items()}
        stored, summed = types[call.dtype], types[compute_dtype(call.dtype)]
        self._graph = self._cudnn.pygraph(
            io_data_type=stored, intermediate_data_type=summed, compute_data_type=summed, handle=self._handle
        )
        self._tensors = call.describe(self._graph, types)
        self._choose()
        self.workspace = int(self._graph.get_workspace_size())

    def _choose(self) -> None:
        graph, call, notes, modes = self._graph, self._call, self._cudnn.numerical_note, self._cudnn.heur_mode
        barred = [notes.NONDETERMINISTIC, notes.DOWN_CONVERT_INPUTS, notes.REDUCED_PRECISION_REDUCTION]
        if not call.allows_tensor_cores:
            barred.append(notes.TENSOR_CORE)
        nbytes = sum(prod(tensor.get_dim()) for tensor in self._tensors) * call.dtype.itemsize
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([modes.A, modes.FALLBACK])
        graph.deselect_numeric_notes(barred)
        graph.deselect_workspace_greater_than(max(LEAST_WORKSPACE_LIMIT, WORKSPACE_PER_OPERAND_BYTE * nbytes))
        graph.build_plans()

    def enqueue(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        # The front end takes anything but a plain int for a PyTorch tensor.
        buffers = {tensor.get_uid(): int(address) for tensor, address in zip(self._tensors, addresses, strict=True)}
        try:
            self._cudnn.set_stream(handle=self._handle, stream=stream)
            self._graph.execute(buffers, int(workspace), handle=self._handle)
        except RuntimeError as error:
            raise DeviceError(f"cuDNN failed in {self._call}: {error}") from error
