"""A cfg's network as a module."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from corundum import nn
from corundum.checks import count, require_choice
from corundum.darknet.boxes import LIMIT, OVERLAP, THRESHOLD, Detections, best, decode, detections
from corundum.darknet.cfg import Section
from corundum.darknet.heads import Head
from corundum.darknet.images import FITS, Fitted, ImageLike, fit_image
from corundum.darknet.plans import as_image, input_shape, plan_layers
from corundum.darknet.recurrent import RNNLayer, StatefulLayer
from corundum.ir.dtypes import Array, float32, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.jit import Hyperparameters, compile
from corundum.nn.arguments import require_floating
from corundum.tensor import Tensor, asarray, no_grad

_PIECE = 32
"""The most steps of an `[rnn]` that `predict` compiles as one, as the time to compile grows with each."""


class LayerSummary(NamedTuple):
    kind: str
    """The section's name."""
    line: int
    sources: tuple[int, ...]
    """The layers whose outputs it takes, with -1 for the network's input."""
    shape: Shape
    """Of one sample's output."""


class Network(nn.Module):
    """What `load` returns. `layers` has a module for each section after `[net]`, and `summary` describes them.

    `kind` is "detector", "recurrent" or "classifier". `input_shape` is that of one sample.

    Each entry of `summary` has a `kind`, a `line`, its `sources` and its output `shape`. `fork` is "pjreddie" or
    "alexeyab". The batch size and the steps need not be the cfg's, nor the height and width where the layers allow it.
    """

    def __init__(self, sections: Sequence[Section], fork: str) -> None:
        super().__init__()
        plans = plan_layers(sections, fork)
        self._sections, self.fork = tuple(sections), fork
        self._progress = Hyperparameters(seen=0.0)  # An integer attribute would have each step traced again.
        self.input_shape = input_shape(sections[0])
        self.layers = nn.ModuleList(plan.make() for plan in plans)
        self.summary = tuple(
            LayerSummary(section.kind, section.line, plan.sources, plan.shape)
            for section, plan in zip(sections[1:], plans, strict=True)
        )
        self._classes_built = tuple(map(type, self.layers))
        self._takes = tuple(plan.takes for plan in plans)
        self._heads = tuple(index for index, layer in enumerate(self.layers) if isinstance(layer, Head))
        self._first_stored = next((index for index, plan in enumerate(plans) if plan.floats), 0)
        self._recurs = any(isinstance(layer, StatefulLayer) for layer in self.layers)
        self._unrolled = not self._heads and any(isinstance(layer, RNNLayer) for layer in self.layers)
        self.kind = "detector" if self._heads else "recurrent" if self._recurs else "classifier"
        self._infer = compile(self._inferred)

    @property
    def seen(self) -> int:
        """How many samples the network has been trained on."""
        return int(self._progress["seen"])

    @seen.setter
    def seen(self, samples: int) -> None:
        self._progress["seen"] = float(count("Network", "seen", samples, least=0))

    @property
    def cfg(self) -> str:
        """The text of a cfg for this network, without comments."""
        return "\n".join(map(str, self._sections))

    @property
    def classes(self) -> int:
        """Those of a detector's last head, or else the number of outputs."""
        return self.layers[self._heads[-1]].classes if self._heads else prod(self.summary[-1].shape)

    def _design(self) -> dict[str, str]:
        """Nothing once a layer has been replaced, as fine-tuning does with the softmax."""
        is_as_built = self._classes_built == tuple(map(type, self.layers))
        return {"architecture": "darknet", "cfg": self.cfg, "fork": self.fork} if is_as_built else {}

    def forward(self, x: Tensor) -> Any:
        """A detector's heads as a tuple, or else the last layer's output, flattened behind the steps and the batch.

        A head is `[batch, anchors * (5 + classes), height, width]`, after its activations. A `[Gaussian_yolo]` has 9 in
        place of 5, with an uncertainty after each of x, y, width and height.
        """
        leading, outputs = self._activations(x)
        if self._heads:
            return tuple(outputs[index] for index in self._heads)
        return outputs[-1].reshape((*leading, prod(outputs[-1].shape[1:])))

    def _activations(self, x: Tensor) -> tuple[Shape, list[Tensor]]:
        """The axes of `x` that count samples, and every layer's output, in which those axes are one."""
        leading = self._leading(x)
        rows = prod(leading)
        sample = self.input_shape if x.ndim == len(leading) + 1 else x.shape[len(leading) :]
        outputs = {-1: x.reshape((rows, *sample))}
        for index, (layer, summary, takes) in enumerate(zip(self.layers, self.summary, self._takes, strict=True)):
            inputs = [_with_axes(outputs[source], takes) for source in summary.sources]
            if isinstance(layer, StatefulLayer):
                sequence = inputs[0].reshape((*leading, inputs[0].shape[1]))
                outputs[index] = layer(sequence).reshape((rows, *summary.shape))
            else:
                outputs[index] = layer(*inputs)
        return leading, list(outputs.values())[1:]

    def _leading(self, x: Tensor) -> Shape:
        require_floating("A Darknet network", x)
        shape, axes = self.input_shape, 2 if self._recurs or (len(self.input_shape), x.ndim) == (1, 3) else 1
        sample = x.shape[axes:]
        if not x.size or not (sample == (prod(shape),) or (len(sample) == len(shape) and sample[0] == shape[0])):
            wanted = ", ".join([*("steps", "batch")[-axes:], *map(str, shape)])
            raise ShapeError(f"it takes [{wanted}], not {x.spec}.")
        return x.shape[:axes]

    def reset_state(self) -> None:
        """Make the recurrent layers start from zeros at the next call."""
        for layer in self.layers:
            if isinstance(layer, StatefulLayer):
                layer.reset_state()

    def _inferred(self, method: str, *arguments: Any) -> Any:
        """Call a method in evaluation mode. Being traced, the walk over the modules costs a run nothing."""
        training = [module for module in self.modules() if module.training]
        try:
            for module in training:
                module.training = False
            with no_grad():
                return getattr(self, method)(*arguments)
        finally:
            for module in training:
                module.training = True

    def _input(self, x: Any) -> Tensor:
        """`x` on the weights' device, and in their dtype."""
        weight = next(self.layers[self._first_stored].parameters(), None)
        given = asarray(x, device=None if weight is None else weight.device)
        if not is_floating(given.dtype):
            raise DTypeError(f"A Darknet network takes floats, not {given.spec}. Pixels go from 0 to 1.")
        return given.astype(float32 if weight is None else weight.dtype)

    def predict(self, x: Any) -> list[Array]:
        """Run compiled, in evaluation mode. The result has each head of a detector, or else the last layer's output."""
        x = self._input(x)
        if self._unrolled and (steps := self._leading(x)[0]) > _PIECE:
            return [np.concatenate([self.predict(x[step : step + _PIECE])[0] for step in range(0, steps, _PIECE)])]
        outputs = self._infer("__call__", x)
        return [np.array(out, order="C") for out in (outputs if self._heads else [outputs])]

    def prepare(self, image: ImageLike, *, fit: str | None = None) -> Array:
        """An image as one sample. `fit` is "letterbox", "stretch" or "crop"; by default, what Darknet would do.

        Unless the cfg sets `letter_box`, AlexeyAB's stretches for a detector and crops for a classifier. pjreddie's
        letterboxes. Resizing is bilinear with aligned corners.

        An array is uint8 `[height, width, channels]`, or floats from 0 to 1 `[channels, height, width]`. Unlike in
        Darknet, files and Pillow images are turned upright by their EXIF tag, and transparency is laid on white.
        """
        return self._fitted(image, fit).values

    def _fitted(self, image: ImageLike, fit: str | None) -> Fitted:
        if len(self.input_shape) != 3:
            raise ShapeError(f"This network takes vectors of {self.input_shape[0]} inputs, not images.")
        if fit is None:
            net = self._sections[0]
            letterbox = net.flag("letter_box") if "letter_box" in net else self.fork == "pjreddie"
            fit = "letterbox" if letterbox else "stretch" if self._heads else "crop"
        require_choice("Network", "fit", fit, FITS)
        return fit_image(image, self.input_shape, fit)

    def boxes(
        self, x: Tensor, threshold: float = THRESHOLD, overlap: float | None = OVERLAP, extent: Tensor | None = None
    ) -> Tensor:
        """Every box of every head, `[batch, boxes, 5 + classes]`: centre x and y, width, height, objectness, scores.

        A score is zero unless it is above `threshold`, and no better box of its class overlaps it by more than
        `overlap`, which None turns off. Lengths are fractions of the input, or of the image in its middle whose
        width and height, as such fractions, are `extent`.

        Suppression is over all heads, by the last one's `nms_kind`, and its time grows with the square of the
        candidates. A `[Gaussian_yolo]` box's scores are multiplied by one less its mean uncertainty.
        """
        return decode(self._require_heads(), self(x), self._image_size(x), threshold, overlap, extent)

    def best_boxes(
        self, x: Tensor, threshold: float = THRESHOLD, overlap: float | None = OVERLAP, limit: int = LIMIT
    ) -> Tensor:
        """The best of `boxes`, `[batch, limit, 6]`: left, top, right, bottom, score, class. Unused rows are zeros."""
        return best(self._require_heads(), self(x), self._image_size(x), threshold, overlap, limit)

    def _image_size(self, x: Tensor) -> Shape:
        return x.shape[2:] if x.ndim == 4 else self.input_shape[1:]

    def _require_heads(self) -> list[Head]:
        heads = [self.layers[index] for index in self._heads]
        if not heads:
            raise ValueError("This network has no head such as [yolo] or [region], so it finds no boxes. Use predict.")
        for index, head in zip(self._heads, heads, strict=True):
            if head.classes != self.classes:
                raise self._sections[index + 1].error(f"the last head has {self.classes} classes", "classes")
        return heads

    def detect(
        self, image: ImageLike, threshold: float = THRESHOLD, overlap: float | None = OVERLAP, *, fit: str | None = None
    ) -> Detections:
        """The objects in an image. A box comes once for each class in which it scores."""
        self._require_heads()
        values, original, resized = self._fitted(image, fit)
        extent = np.divide(resized, self.input_shape[1:])[::-1]
        found = self._infer("boxes", self._input(values[None]), threshold, overlap, self._input(extent))
        return detections(np.asarray(found)[0], threshold, original)

    @property
    def output_layer(self) -> int:
        """The index of the last convolutional or connected layer, which scores a classifier's classes."""
        products = [index for index, layer in enumerate(self.summary) if layer.kind in ("convolutional", "connected")]
        if self._heads or not products or self.summary[products[-1]].shape[0] != self.classes:
            raise ValueError(
                "This network does not end in a convolutional or connected layer with an output per class."
            )
        return products[-1]

    def with_classes(self, classes: int) -> "Network":
        """A copy to fine-tune, whose `output_layer` is untrained and has so many outputs. Its `seen` is 0."""
        index, sections = self.output_layer, list(self._sections)
        key = "filters" if self.summary[index].kind == "convolutional" else "output"
        sections[index + 1] = sections[index + 1].with_value(key, count("with_classes", "classes", classes))
        copy = Network(sections, self.fork)
        for old, new in zip(self.layers[:index], copy.layers, strict=False):
            new.load_state_dict(old.state_dict())
        weight = self.layers[index].product.weight
        return copy.to(weight.device, weight.dtype).train(self.training)


def _with_axes(x: Tensor, axes: int | None) -> Tensor:
    """`x` with each sample as a vector or as an image."""
    if axes is None or x.ndim == axes + 1:
        return x
    return x.reshape((x.shape[0], *(as_image(x.shape[1:]) if axes == 3 else [prod(x.shape[1:])])))
