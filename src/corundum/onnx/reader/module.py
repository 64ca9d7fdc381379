"""`load`, and the module that it gives."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from corundum.collector import gc_paused
from corundum.ir.dtypes import is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.jit import Compiled
from corundum.jit.saved import SavedPrograms
from corundum.modes import modes
from corundum.nn import Module
from corundum.nn.layer_weights import Use
from corundum.nn.parameter import lay_out_filters
from corundum.onnx.reader.analysis import Analysis
from corundum.onnx.reader.digest import digest
from corundum.onnx.reader.graph import Graph, ValueInfo
from corundum.onnx.reader.known import Known, as_tensor
from corundum.onnx.reader.outline import OpenFile, as_text, parse_outline
from corundum.onnx.reader.parsing import Model, opened
from corundum.onnx.reader.program import Axes, Program
from corundum.onnx.reader.weights import Uses, layer_weights, place
from corundum.tensor import Tensor, asarray
from corundum.wording import listed, quantity

FEWEST_SAVED_NODES = 32
"""The programs of a smaller graph are not kept on disk, as it is traced about as quickly as they are found."""


def load(path: str | PathLike[str]) -> "OnnxModule":
    """An ONNX file as a module, in evaluation mode. It compiles itself, and its float weights are parameters.

    A damaged file raises `FormatError`, and one that needs what corundum lacks raises `UnsupportedModelError`.

    Of the domain `com.microsoft` it takes `Attention`, `MultiHeadAttention`, `GroupQueryAttention`, `RotaryEmbedding`,
    `EmbedLayerNormalization`, `SkipLayerNormalization`, `SkipSimplifiedLayerNormalization`, `Gelu`, `BiasGelu`,
    `FastGelu`, `QuickGelu`, `FusedMatMul`, `QGemm`, `DynamicQuantizeMatMul`, `MatMulIntegerToFloat`, `MatMulNBits`,
    `GatherBlockQuantized`, and the `QLinear` forms of `Add`, `Mul`, `Sigmoid`, `LeakyRelu`, `Softmax`, `Where`,
    `Concat`, `AveragePool` and `GlobalAveragePool`.

    Integer matrix multiplications and convolutions have exact sums, but a stack of matrices on the right is multiplied
    in float64. `Conv`, `Gemm` and `MatMul` between `DequantizeLinear` nodes run in integers if the input has one scale,
    and the weights have one in all or for each output. Weights whose zero points are off the middle of their range cost
    an extra sum. Weights of float products and tables stay narrow at 8 bits with a scale for each output, and at 4 bits
    in whole blocks of a multiple of 8. Any others are widened to floats once.

    Unlike in ONNX Runtime, `MatMulNBits` never rounds its input, each float16 node rounds its result, `Cast` to an
    integer saturates, and `ReduceMean` of no elements is NaN. `ConvTranspose` with `SAME` padding and `NonZero` of a
    scalar have the shapes that ONNX specifies. A pooling window larger than its padded input is a `ShapeError`, unless
    it has `ceil_mode`. Random numbers come from `cr.random`.
    """
    with gc_paused(), opened(Path(path)) as contents:
        module = OnnxModule((file := OpenFile(*contents)).model)
        keys = {value: ".".join(path) for value, path in module._contents.paths.items()}
        module._contents.outline = file.outline(file.model, keys)
        return module.eval()


def rebuild(design: Mapping[str, str], weights: Mapping[str, Tensor]) -> "OnnxModule":
    model, outline = parse_outline(design["graph"], weights)
    module = OnnxModule(model)
    module._contents.outline = outline
    return module


class _Contents:
    """All but the weights. It has slots, so that guards do not walk it."""

    __slots__ = (
        "__weakref__",
        "constants",
        "filters",
        "graph",
        "inputs",
        "metadata",
        "outline",
        "paths",
        "program",
        "saved",
    )

    def __init__(self, model: Model) -> None:
        self.graph: Graph = model.graph
        self.inputs, self.metadata = model.inputs, model.metadata
        self.constants: dict[int, Known] = {}
        self.paths: dict[int, list[str]] = {}
        self.filters: set[int] = set()
        self.outline = b""
        self.program: Program
        self.saved: SavedPrograms | None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__[1:-2]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        analysis = Analysis(self.graph)
        self.program = Program(analysis.graph, analysis, self.constants | self.paths)
        self.use_disk()

    def use_disk(self) -> None:
        is_worthy = self.program.is_whole and len(self.graph.nodes) >= FEWEST_SAVED_NODES
        self.saved = SavedPrograms(partial(digest, self.graph, self.constants, [*self.paths])) if is_worthy else None


class OnnxModule(Module):
    """It takes the file's inputs by position or by name, and returns one tensor, or a tuple of several.

    Dtypes and fixed lengths must be the file's, though a narrower integer or float is widened. Shapes that do not fit a
    node show at the call.

    A float initializer of several elements, or a layer's weight or bias, is a parameter. Its key is its name, with a
    suffix if that clashes with an attribute. Weights that the file stores once train as one. Batch norm's statistics,
    means and deviations of inputs, quantisation scales, and rotary and STFT tables are buffers. Integer tensors and
    masks are buffers too, or constants if they are small. So are `Constant` nodes, unless the file keeps all its
    weights in them.

    `NonZero`, `NonMaxSuppression`, `Unique`, `Compress`, `Loop`, an `If` on computed data, and a size taken from
    computed data split the program into stages, through which gradients pass. Later stages compile again for their
    second shape. Such a module has no blueprint, and cannot be part of a compiled function. The exceptions are an `If`
    whose branches give equal shapes, and a `Loop` whose steps follow from constants and shapes.
    """

    def __init__(self, model: Model) -> None:
        """Internal: `load` makes one."""
        super().__init__()
        analysis = Analysis(model.graph)
        uses, weights = Uses(analysis, model.tensors), {}
        self._contents = contents = _Contents(model)
        for value, (name, tensor, is_initializer) in model.tensors.items():
            held = Known.of(tensor) if value in analysis.known else uses.held(value, tensor, is_initializer)
            if isinstance(held, Known):
                contents.constants[value] = held
            else:
                weights[value] = name, held
        contents.program = Program(analysis.graph, analysis, model.tensors)
        contents.paths, contents.filters = place(self, weights), uses.filters & weights.keys()
        contents.use_disk()
        self._arrange()

    @property
    def inputs(self) -> tuple[ValueInfo, ...]:
        """The name, the dtype and the shape of each input."""
        return self._contents.inputs

    @property
    def outputs(self) -> tuple[ValueInfo, ...]:
        """The name, the dtype and the shape of each output."""
        return tuple(self._contents.graph.declared)

    @property
    def metadata(self) -> dict[str, str]:
        """The texts that the file's author added to it."""
        return dict(self._contents.metadata)

    @property
    def _compiles_itself(self) -> bool:
        """`compile` then leaves it alone, as one trace cannot hold it."""
        return not self._contents.program.is_whole

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Each input is a tensor, or what `asarray` takes."""
        contents = self._contents
        inputs = list(map(_checked, contents.inputs, _in_order(contents.inputs, args, kwargs)))
        first = inputs[0] if inputs else next(self.parameters(), None)
        device = "cpu" if first is None else first.device
        axes = _symbolic_axes(contents.inputs, inputs) if modes.trace is None else None
        outputs = [as_tensor(x, device)._alias() for x in contents.program(self, device, inputs, axes)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _stored(self, value: int) -> Any:
        if (path := self._contents.paths.get(value)) is None:
            return self._contents.constants[value]
        found: Any = self
        for name in path:
            found = getattr(found, name)
        return found

    def _run_stage(self, function: Compiled[list[Any]], device: str, inputs: list[Any]) -> list[Any]:
        if (saved := self._contents.saved) is not None:
            weights = list(map(self._stored, self._contents.paths))
            if (results := saved.run(function, (self, device), inputs, weights)) is not None:
                return results
        return function(self, device, *inputs)

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        contents = self._contents
        return [(self._stored(value), use) for value, use in layer_weights(contents.graph) if value in contents.paths]

    def _design(self) -> dict[str, str]:
        outline = self._contents.outline
        return {"architecture": "onnx", "graph": as_text(outline)} if outline else {}

    def _arrange(self) -> None:
        for name in self._contents.filters:
            lay_out_filters(self._stored(name))

    def _heading(self) -> str:
        return type(self).__name__

    def _shown_members(self) -> list[str]:
        return [*(f"input {x}" for x in self.inputs), *(f"output {x}" for x in self.outputs)]


def _in_order(declared: Sequence[ValueInfo], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    names = [info.name for info in declared]
    if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
        given = " and ".join(filter(None, [f"{len(args)} by position" * bool(args), listed(kwargs)])) or "none"
        raise TypeError(f"This model takes {quantity(len(names), 'input')} ({listed(names)}), but was given {given}.")
    return [*args, *(kwargs[name] for name in names[len(args) :])]


def _checked(info: ValueInfo, given: Any) -> Tensor:
    """An input, which is converted only to a dtype of its own kind that holds all its values."""
    if isinstance(given, Tensor):
        x = given
    else:
        x = asarray(given)
        if (
            not hasattr(given, "dtype")
            and info.dtype is not None
            and (is_floating(info.dtype) or not is_floating(x.dtype))
        ):
            x = asarray(given, dtype=info.dtype)
    if info.dtype is not None and x.dtype != info.dtype:
        if is_floating(x.dtype) != is_floating(info.dtype) or not np.can_cast(x.dtype, info.dtype):
            raise DTypeError(f"The input is {info}, and was given {x.spec}. Convert it with astype.")
        x = x.astype(info.dtype)
    if info.shape is not None and (
        x.ndim != len(info.shape)
        or any(type(n) is int and n != own for n, own in zip(info.shape, x.shape, strict=True))
    ):
        raise ShapeError(f"The input is {info}, and was given {x.spec}.")
    return x


def _symbolic_axes(declared: Sequence[ValueInfo], inputs: Sequence[Tensor]) -> Axes | None:
    """None if the file does not say which they are, or gives one name to axes that differ in this call."""
    axes, lengths = list[dict[int, str]](), dict[str, int]()
    for info, x in zip(declared, inputs, strict=True):
        if info.shape is None:
            return None
        axes.append({i: str(n or f"{info.name}_{i}") for i, n in enumerate(info.shape) if type(n) is not int})
        if any(lengths.setdefault(name, x.shape[i]) != x.shape[i] for i, name in axes[-1].items()):
            return None
    return axes
