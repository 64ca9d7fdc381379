"""Stands where the `cudnn` package stands, and computes from a graph's description and device memory alone.

Graphs are built by the front end's own Python code, so a wrong method or keyword fails as it would on a GPU. What
follows, from validation on, is emulated. As in cuDNN's own rankings, the engines that come first are those that a
careful caller must refuse, and each does what its note warns of.
"""

import itertools
import math
import os
from functools import partial
from typing import NamedTuple

import cudnn as real
import numpy as np

from corundum.ir.dtypes import bfloat16, float16, float32, float64
from emulation.arithmetic import as_tf32, dirty, extent
from emulation.memory import require

TYPES, NOTES = real.data_type, real.numerical_note
DTYPES = {TYPES.HALF: float16, TYPES.BFLOAT16: bfloat16, TYPES.FLOAT: float32, TYPES.DOUBLE: float64}
# The stored type and the compute type.
COMBINATIONS = {(float16, float16), (float16, float32), (bfloat16, float32), (float32, float32), (float64, float64)}
# Each node's names for the image, the weight, and the image that they give.
PORTS = {
    real.NodeType.CONV_FPROP: ("image", "weight", "Y"),
    real.NodeType.CONV_DGRAD: ("DX", "filter", "loss"),
    real.NodeType.CONV_WGRAD: ("image", "DW", "loss"),
}


class Engine(NamedTuple):
    note: object
    workspace: int


ENGINES = (
    Engine(NOTES.NONDETERMINISTIC, 0),
    Engine(NOTES.DOWN_CONVERT_INPUTS, 0),
    Engine(NOTES.REDUCED_PRECISION_REDUCTION, 0),
    Engine(NOTES.FFT, 1 << 40),
    Engine(NOTES.TENSOR_CORE, 0),
    Engine(None, 1000),
)


class Convolution:
    def __init__(self, node):
        (self.result,) = node.outputs.values()
        ports = {**node.inputs, **node.outputs}
        self.x, self.w, self.y = tensors = [ports[name] for name in PORTS[node.node_type]]
        self.dtype, self.summed = DTYPES[self.x.data_type], DTYPES[node.compute_data_type]
        require((self.dtype, self.summed) in COMBINATIONS, f"{self.dtype} cannot be computed in {self.summed}")
        for tensor in tensors:
            require(tensor.data_type == self.x.data_type, "all three tensors have one type")
            require(len(tensor.dim) == len(tensor.stride) == len(self.x.dim) in (4, 5), "tensors have 4 or 5 axes")
        self.groups, remainder = divmod(self.x.dim[1], self.w.dim[1])
        require(not remainder and self.w.dim[0] % self.groups == 0, "the groups divide the channels and the filters")
        settings = [node.params[name] for name in ("pre_padding", "post_padding", "stride", "dilation")]
        self.axes = list(zip(self.x.dim[2:], self.w.dim[2:], *settings, strict=True))
        positions = []
        for length, size, before, after, stride, dilation in self.axes:
            require(min(before, after) >= 0 and min(stride, dilation) > 0, "no negative padding, and positive steps")
            positions.append(1 + (length + before + after - ((size - 1) * dilation + 1)) // stride)
        expected = [self.x.dim[0], self.w.dim[0], *positions]
        require(list(self.y.dim) == expected, f"the convolution gives {expected}, not {self.y.dim}")

    def engines(self):
        return list(ENGINES)

    def compute(self, arrays):
        return [self.convolve(*(arrays[x] if x in arrays else np.zeros(x.dim) for x in (self.x, self.w, self.y)))]

    def convolve(self, x, w, y):
        """Add, to whichever of the three is the result, every product of the other two that the window pairs."""
        x, y = (image.reshape(len(image), self.groups, -1, *image.shape[2:]) for image in (x, y))
        w, image = w.reshape(self.groups, -1, *w.shape[1:]), "xyz"[: len(self.axes)]
        contract = partial(np.einsum, optimize=True)
        for tap in np.ndindex(*w.shape[3:]):
            sources, targets = [], []
            for t, count, (length, _, before, _, stride, dilation) in zip(tap, y.shape[3:], self.axes, strict=True):
                source = np.arange(count) * stride + t * dilation - before
                targets.append(np.flatnonzero((source >= 0) & (source < length)))
                sources.append(source[targets[-1]])
            in_x, in_w, in_y = (..., *np.ix_(*sources)), (..., *tap), (..., *np.ix_(*targets))
            if self.result is self.y:
                y[in_y] += contract(f"ngc{image},gkc->ngk{image}", x[in_x], w[in_w])
            elif self.result is self.x:
                x[in_x] += contract(f"ngk{image},gkc->ngc{image}", y[in_y], w[in_w])
            else:
                w[in_w] += contract(f"ngk{image},ngc{image}->gkc", y[in_y], x[in_x])
        return {self.x: x, self.w: w, self.y: y}[self.result].reshape(self.result.dim)


class Attention:
    """The limits and the workspaces are those of cuDNN 9.29 on an A100."""

    def __init__(self, node):
        self.ports, self.options, self.summed = {**node.inputs, **node.outputs}, node.params, float32
        self.backward = node.node_type == real.NodeType.SDPA_BWD
        known = {"attn_scale", "use_causal_mask", "use_deterministic_algorithm" if self.backward else "generate_stats"}
        require(set(self.options) <= known, f"the emulation lacks {set(self.options) - known}")
        require(DTYPES[node.compute_data_type] == float32, "attention is computed in float32")
        require(self.options["attn_scale"] > 0, "a fused kernel may take the maximum before it scales")
        (*leading, queries, width), (*_, keys, value_width) = self.ports["q"].dim, self.ports["v"].dim
        self.scores, self.widest = math.prod(leading) * queries * keys, max(width, value_width)
        matrices = {"q": (queries, width), "k": (keys, width), "v": (keys, value_width), "o": (queries, value_width)}
        for name, tensor in self.ports.items():
            if name.lower() == "stats":
                layout = [*leading, queries, 1], [leading[1] * queries, queries, 1, 1]
                require((list(tensor.dim), list(tensor.stride)) == layout, "the statistics are dense and row-major")
                require(tensor.data_type == TYPES.FLOAT, "the statistics are float32")
                continue
            require(
                len(leading) == 2 and list(tensor.dim) == [*leading, *matrices[name[-1].lower()]], f"{name}'s shape"
            )
            require(tensor.data_type == self.ports["q"].data_type in (TYPES.HALF, TYPES.BFLOAT16), f"{name}'s type")
            require(tensor.stride[3] == 1, "rows are contiguous")
            require(not any(n % 8 for n in (tensor.dim[3], *tensor.stride[:3])), "rows are aligned to 16 bytes")

    def engines(self):
        if not self.backward:
            return [Engine(NOTES.TENSOR_CORE, 256)]
        deterministic = self.options.get("use_deterministic_algorithm")
        engine = Engine(NOTES.TENSOR_CORE, 2 * self.scores) if deterministic else Engine(NOTES.NONDETERMINISTIC, 256)
        return [engine] if self.widest <= 128 else []

    def compute(self, arrays):
        given = {name: arrays[tensor] for name, tensor in self.ports.items() if tensor in arrays}
        q, k, v, scale = given["q"], given["k"], given["v"], self.options["attn_scale"]
        scores = q @ k.mT * scale
        if self.options["use_causal_mask"]:
            scores[..., ~np.tri(*scores.shape[-2:], dtype=bool)] = -np.inf
        stats = given["stats"] if self.backward else np.logaddexp.reduce(scores, -1, keepdims=True)
        weights = np.exp(scores - stats)
        if not self.backward:
            return weights @ v, stats
        of_scores = weights * (given["dO"] @ v.mT - (given["dO"] * given["o"]).sum(-1, keepdims=True)) * scale
        return of_scores @ k, of_scores.mT @ q, weights.mT @ given["dO"]


class Graph(real.pygraph):
    STAGES = ("described", "validated", "operation graph", "ranked", "built")

    def __init__(self, library, *args, handle, **kwargs):
        super().__init__(*args, handle=handle, **kwargs)
        self.library, self.device, self.stage = library, library.device_of(handle), "described"
        self.engines, self.workspace_limit = [], np.inf

    def advance(self, stage):
        require(not self.library.driver.capturing, "plans are made before a capture")
        require(self.STAGES.index(stage) == self.STAGES.index(self.stage) + 1, f"{stage} cannot follow {self.stage}")
        self.stage = stage

    def validate(self):
        self.advance("validated")
        (node,) = self.nodes
        self.operands, self.results = list(node.inputs.values()), list(node.outputs.values())
        for result in self.results:
            require(not result.is_virtual, "a graph whose result is virtual writes nothing")
            require(result.dim_assigned and result.stride_assigned, "the result's layout would be cuDNN's guess")
        for tensor in (*self.operands, *self.results):
            require(all(type(n) is int and n > 0 for n in (*tensor.dim, *tensor.stride)), "lengths and strides are > 0")
        self.operation = (Convolution if node.node_type in PORTS else Attention)(node)

    def build_operation_graph(self):
        self.advance("operation graph")

    def create_execution_plans(self, heuristics=None):
        self.advance("ranked")
        require(real.heur_mode.FALLBACK in heuristics, "only the fallback list has an engine for every shape")
        self.engines = self.operation.engines()

    def deselect_numeric_notes(self, notes):
        self.engines = [engine for engine in self.engines if engine.note not in notes]
        return self

    def deselect_workspace_greater_than(self, workspace_limit):
        self.workspace_limit = workspace_limit
        return self

    def build_plans(self, *args, ctx=None, **kwargs):
        self.advance("built")
        fitting = [engine for engine in self.engines if engine.workspace <= self.workspace_limit]
        if not fitting:
            raise real.cudnnGraphNotSupportedError("no plan in the list could be built")
        self.chosen = fitting[0]

    def get_workspace_size(self):
        require(self.stage == "built", "a plan's workspace is known once it is built")
        return self.chosen.workspace

    def execute(self, tensor_dict, workspace=None, handle=None):
        library, nbytes = self.library, self.get_workspace_size()
        require(library.device_of(handle) == self.device, "the plan is another device's")
        require(all(type(address) is int for address in (workspace, *tensor_dict.values())), "addresses are ints")
        require(workspace % 128 == 0, "the workspace is aligned to 128 bytes")
        views = {
            x: (tensor_dict[x.uid], tuple(x.dim), DTYPES[x.data_type], tuple(x.stride))
            for x in (*self.operands, *self.results)
        }
        require(all(view[0] % 16 == 0 for view in views.values()), "the front end promises an alignment of 16 bytes")
        reads, written = ([extent(*views[x]) for x in side] for side in (self.operands, self.results))
        for start, size in written:
            require(
                all(sum(read) <= start or start + size <= read[0] for read in reads), "a result overlaps an operand"
            )

        def work():
            arrays = {tensor: library.driver.memory.array(*view) for tensor, view in views.items()}
            dirty(library.driver, workspace, nbytes)
            with np.errstate(all="ignore"):
                found = self.operation.compute({x: self.read(arrays[x]) for x in self.operands})
                for tensor, result in zip(self.results, found, strict=True):
                    arrays[tensor][...] = self.spoil(result)

        writes = [*written, (workspace, nbytes)] if nbytes else written
        library.driver.enqueue(library.streams[handle], work, reads=reads, writes=writes)

    def read(self, array):
        rounds = self.chosen.note in (NOTES.TENSOR_CORE, NOTES.DOWN_CONVERT_INPUTS) and array.dtype == float32
        return as_tf32(array) if rounds else array.astype(float64)

    def spoil(self, result):
        if self.chosen.note == NOTES.NONDETERMINISTIC:
            return result * (1 + 1e-6 * next(self.library.numbers))
        narrow = self.chosen.note == NOTES.REDUCED_PRECISION_REDUCTION or self.operation.summed == float16
        return result.astype(bfloat16) if narrow else result


class Cudnn:
    __spec__ = real.__spec__
    data_type, numerical_note, heur_mode = TYPES, NOTES, real.heur_mode
    cudnnGraphNotSupportedError = real.cudnnGraphNotSupportedError  # noqa: N815

    def __init__(self, driver):
        self.driver, self.numbers, self.devices, self.streams = driver, itertools.count(1), {}, {}
        self.pygraph = partial(Graph, self)

    def create_handle(self):
        require(not self.driver.capturing, "cudnnCreate allocates memory, which a capture forbids")
        runtime = os.environ.get("CUDNN_FRONTEND_CUDART_LIB_NAME", "libcudart.so.12")  # Many machines have both.
        require(runtime.endswith(".13"), "the front end takes the oldest CUDA runtime that it finds")
        handle = next(self.numbers)
        self.devices[handle], self.streams[handle] = self.driver.current_device, 0  # The default stream.
        return handle

    def set_stream(self, handle, stream):
        self.device_of(handle)
        self.streams[handle] = stream

    def device_of(self, handle):
        require(self.devices.get(handle) == self.driver.current_device, "the handle is not the current device's")
        return self.devices[handle]
