"""A model's weights that may be quantised, and the forms that each can take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from corundum.ir.dtypes import Array, float32, uint8
from corundum.ir.spec import Order, channels_last
from corundum.nn import Module, Parameter
from corundum.nn.layer_weights import Use
from corundum.ops import asarray
from corundum.primitives.quantization.conversions import LEAST_SCALE, Dequantize, Quantize, QuantizeRows
from corundum.primitives.quantization.products import MOST_TERMS
from corundum.quantization.calibration import Inputs
from corundum.quantization.rounding import GROUP, to_int4, to_int8, to_int8_quads
from corundum.quantization.weight import FLOAT, INT4_WEIGHTS, INT8, INT8_WEIGHTS, QuantizedWeight
from corundum.tensor import Tensor

_LEAST_WEIGHTS = 1024
_LEAST_WIDTH = 16  # Of a matrix. On a narrower one, quantising the input takes as long as the product in floats.
_LEAST_CHANNELS = 8
_LARGEST_WEIGHT = 1e30  # Rounding adds weights up, and divides them by factors, in float32.
_MOST_FACTOR = 4  # Over the median. A channel that calibration found idle need not always be.


@dataclass(eq=False)
class Layer:
    """A parameter, with what is known of the layers that read it."""

    name: str
    weight: Tensor
    uses: set[Use] = field(default_factory=set)
    inputs: Inputs | None = None
    flops: int = 0
    factors: tuple[Tensor, ...] = ()
    """For the channels of its input, and then a convolution's zero point. Layers with one input share them."""

    @property
    def order(self) -> Order:
        return (1, 0) if self.uses == {Use.TRANSPOSED} else channels_last(self.weight.ndim)

    @property
    def channels(self) -> int:
        """The inputs of one output, at one tap."""
        shape = self.weight.shape
        return shape[1] if self.uses == {Use.FILTERS} else self.weight.size // shape[self.order[0]]

    @property
    def groups(self) -> int:
        return len(self.inputs.sums) // self.channels if self.inputs else 1

    @property
    def _run(self) -> int:
        """The weights that a kernel takes in one piece. With few channels, that is a line of a window."""
        joined = self.uses == {Use.FILTERS} and self.groups == 1 and self.channels < _LEAST_CHANNELS
        return self.channels * (self.weight.shape[-1] if joined else 1)

    def matrix(self) -> Array:
        values = self.weight.detach().numpy().transpose(self.order)
        return values.reshape(len(values), -1).astype(float32, copy=False)

    def forms(self, scheme: str) -> tuple[list[str], str]:
        """Those that it may take, from the smallest or fastest on; and why that is not `scheme`, if it is not."""
        rows, width = self.weight.shape[self.order[0]], prod(self.weight.shape[axis] for axis in self.order[1:])
        with np.errstate(over="ignore"):
            if not float(np.abs(self.matrix()).max()) <= _LARGEST_WEIGHT:
                return [FLOAT], "out of range"
        if self.uses == {Use.FILTERS} and scheme == INT8 and self.inputs and width <= MOST_TERMS:
            wide = self.groups * self.channels >= _LEAST_CHANNELS or self._run >= 2 * _LEAST_CHANNELS
            return ([INT8, INT8_WEIGHTS, FLOAT], "") if wide else ([FLOAT], "no slower")
        if self.weight.size < _LEAST_WEIGHTS:
            return [FLOAT], "small"
        if scheme == INT8_WEIGHTS:
            return [INT8_WEIGHTS, FLOAT], ""
        objections = {
            "a table": Use.TABLE in self.uses,
            "used in several ways": len(self.uses) > 1,
            "not calibrated" if scheme == INT8 else "a convolution": Use.FILTERS in self.uses,
            "no slower": scheme == INT8 and min(rows, width) < _LEAST_WIDTH,
            "too wide": scheme == INT8 and width > MOST_TERMS,
            f"no multiple of {GROUP}": scheme == INT4_WEIGHTS and width % GROUP > 0,
        }
        reason = next((text for text, holds in objections.items() if holds), "")
        return [scheme] * (not reason) + [INT8_WEIGHTS, FLOAT], reason

    def _along_rows(self, each_channel: Array) -> Array:
        """A number for each channel of the input, spread so as to go with the elements of the matrix."""
        rows, groups = self.weight.shape[self.order[0]], self.groups
        spread = np.tile(each_channel.reshape(groups, -1), self.weight.size // (rows * self.channels))
        return (spread if groups == 1 else spread.repeat(rows // groups, 0)).astype(float32)

    def quantized(self, form: str) -> QuantizedWeight:
        matrix, inputs, means = self.matrix(), self.inputs, None
        if form == INT8 and inputs:
            factors = self._along_rows(self.factors[0].numpy())
            matrix, means = matrix / factors, self._along_rows(inputs.sums / inputs.count) * factors
        if form == INT4_WEIGHTS:
            arrays = to_int4(matrix, (inputs.squares / inputs.count).astype(float32) if inputs else None)
        elif form == INT8 and self._run >= _LEAST_CHANNELS:
            arrays = to_int8_quads(matrix, self._run, means)
        else:
            arrays = to_int8(matrix)
        operands = [*(asarray(x, device=self.weight.device) for x in arrays), *self.factors * (form == INT8)]
        return QuantizedWeight(form, self.weight.shape, self.order, self.weight.dtype, *operands)

    def rounded(self, x: Tensor) -> Tensor:
        """The input as the int8 form of this layer sees it."""
        if len(self.factors) == 1:
            values, scales, zero = QuantizeRows().outputs(x, factors := self.factors[0].reshape(-1))
            return (Dequantize()(values, scales, zero) / factors).astype(x.dtype)
        factors, zero = self.factors[0].reshape(-1, *(1,) * (x.ndim - 2)), self.factors[1]
        return Dequantize()(Quantize()(x.astype(float32) * factors, zero), 1 / factors, zero).astype(x.dtype)

    def column_squares(self) -> Array:
        """For each channel of the input, the mean square of its weights, where those of each output have one."""
        squares = np.square(self.matrix() / np.maximum(np.abs(self.matrix()).max(), LEAST_SCALE))
        squares /= np.maximum(squares.mean(1, keepdims=True), LEAST_SCALE)
        return squares.reshape(self.groups, -1, self.channels).mean(1).ravel()  # type: ignore[no-any-return]


def smooth(layers: Sequence[Layer]) -> None:
    """Give layers with one input their `factors`, which move half of its channels' differences into the weights.

    That is SmoothQuant. A convolution's also fit the input's range to a uint8.
    """
    first, *others = (layer.inputs for layer in layers if layer.inputs)
    inputs, static, device = sum(others, first), layers[0].uses == {Use.FILTERS}, layers[0].weight.device
    sizes = inputs.highest - inputs.lowest if static else np.sqrt(inputs.squares / inputs.count)
    columns = np.sqrt(np.mean([layer.column_squares() for layer in layers], 0)) + 0.01
    factors = np.ones(len(sizes))
    if (active := sizes > 0).any():
        factors[active] = np.sqrt(columns[active] / sizes[active])
        factors = np.where(active, np.minimum(factors / np.median(factors[active]), _MOST_FACTOR), 1)
    zero = list[Tensor]()
    if static:
        low, high = (inputs.lowest * factors).min(), (inputs.highest * factors).max()
        steps = 255 / (high - low) if high - low > 1e-30 else 1
        factors, zero = factors * steps, [asarray(round(-low * steps), dtype=uint8, device=device)]
    shared = asarray(factors.reshape(layers[0].groups, -1), dtype=float32, device=device), *zero
    for layer in layers:
        layer.factors = shared


def layers_of(model: Module, found: Iterable[tuple[Tensor, Use]]) -> dict[int, Layer]:
    """By the ids of their weights: those that the modules declare, and those that were `found` in a trace."""
    layers = {id(weight): Layer(name, weight) for name, weight in model.named_parameters()}
    for weight, use in (*(each for module in model.modules() for each in module._layer_weights()), *found):
        fits = weight.ndim > 2 if use is Use.FILTERS else weight.ndim == 2 or (use is Use.LINEAR and weight.ndim > 2)
        if isinstance(weight, Parameter) and id(weight) in layers and weight.size and fits:
            layers[id(weight)].uses.add(use)
    return {key: layer for key, layer in layers.items() if layer.uses}
