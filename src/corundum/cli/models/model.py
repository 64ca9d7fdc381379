"""What the commands need to know of a network that its module does not say."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from corundum import nn
from corundum.cli.terminal import CommandError
from corundum.compiler.blueprint import Blueprint
from corundum.data import Quantities, read_image
from corundum.ir.dtypes import Array, DType, float32, is_floating
from corundum.ir.spec import Shape
from corundum.jit import Compiled, compile
from corundum.nn.blueprint import Layer, ModuleBlueprint
from corundum.storage import files
from corundum.tensor import Tensor, asarray, no_grad
from corundum.wording import quantity

if TYPE_CHECKING:
    from corundum.quantization import Report

Scaling = Callable[[Array], Array]
"""From an image's bytes, `[height, width, channels]`, to a network's numbers, `[channels, height, width]`."""

Boxes = tuple[Array, Array, Array]
"""Corners in an image's pixels, scores and classes, best first."""

THRESHOLD = 0.25
_GREY = "rgb(128, 128, 128)"


class Stages(NamedTuple):
    """A detector in two parts, cut before the first choice between boxes."""

    scoring: nn.Module
    choosing: Callable[..., Any]
    """From the inputs and then the outputs of `scoring`, to the detector's outputs."""


class Conversion(NamedTuple):
    """What goes into an ONNX file."""

    function: Callable[..., Any]
    settings: Sequence[Any] = ()
    """The arguments that follow the inputs."""
    stages: Stages | None = None


class Axis(NamedTuple):
    """One of an input's."""

    length: int | None
    """In the example, if there is one."""
    name: str | None
    """If the length may vary."""
    varies: bool
    """Whether it does by default. An image's sides do not, as each pair of them needs a plan."""


def outputs_of(function: Callable[..., Any], inputs: Sequence[Array], device: str = "cpu") -> list[Array]:
    with no_grad():
        outputs = function(*(asarray(x, device=device) for x in inputs))
    return [np.asarray(out) for out in ([outputs] if isinstance(outputs, Tensor) else outputs)]


def is_tensor_file(path: Path) -> bool:
    """In the place of another system's graph, that is a quantised model."""
    return path.name.lower().endswith(".safetensors")


class Model:
    """A module in evaluation mode, with the shapes of its inputs. A subclass for each format opens the files."""

    format: ClassVar[str]
    pixel_scale: ClassVar[float] = 1
    """What such a network usually wants a pixel's level, 0 to 255, multiplied by."""

    module: nn.Module
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    labels: Sequence[str] = ()
    gives_probabilities: bool = False
    measures: Quantities | None = None
    """What the outputs are, if they are no scores."""
    device: str = "cpu"
    label_dtype: DType | None = None
    """That of the inputs, if they number things such as characters."""

    def __init__(self, path: Path, weights: Path | None, shapes: Sequence[Shape]) -> None:
        self.path, self.weights, self._given_shapes = path, weights, shapes

    def move_to(self, device: str) -> None:
        self.module.to(device)
        self.device = device

    @property
    def network(self) -> nn.Module:
        """What the library's own functions give for these files."""
        return self.module

    @property
    def quantization(self) -> "Report | None":
        return getattr(self.network, "_quantization", None)

    def quantize(self, scheme: str, batches: Sequence[Sequence[Array]] | None, max_error: float | None) -> None:
        """Before its first run."""
        self.module = import_module("corundum.quantization").quantize(self.module, scheme, batches, max_error=max_error)

    def _own_shapes(self) -> Sequence[Shape | None]:
        """For each input, what the files say."""
        raise NotImplementedError

    @cached_property
    def input_shapes(self) -> Sequence[Shape]:
        given, names = self._given_shapes, self.input_names or ["its input"]
        if given and len(given) != len(names):
            advice = f"Give --input-shape once for {' and once for '.join(names)}."
            raise CommandError(f"{self.path} takes {quantity(len(names), 'input')}. {advice}")
        shapes = given or self._own_shapes()
        if None in shapes:
            advice = "Give it with the batch, as in --input-shape 1,3,224,224."
            raise CommandError(f"{self.path} does not say the shape of {' and '.join(names)}. {advice}")
        return [shape for shape in shapes if shape is not None]

    @property
    def detects(self) -> bool:
        return False

    @property
    def brightest(self) -> float:
        """The top of the range of made-up inputs. Too high a one would saturate a softmax, and hide differences."""
        return 1

    @property
    def input_dtypes(self) -> list[DType]:
        return [self.label_dtype or float32] * len(self.input_names or [None])

    def noise(self, shapes: Sequence[Shape], generator: np.random.Generator) -> list[Array]:
        """Made-up inputs."""
        pairs = zip(shapes, self.input_dtypes, strict=True)
        return [np.asarray(generator.random(shape, float32) * self.brightest).astype(dtype) for shape, dtype in pairs]

    def _with_plain_integers(self, inputs: Sequence[Array]) -> list[Array]:
        """Ones suit tokens, masks and lengths, and zeros the types of tokens."""
        pairs = zip(inputs, self.input_names or (), strict=True)
        return [x if is_floating(x.dtype) else np.full_like(x, "type" not in name) for x, name in pairs]

    @cached_property
    def _output_shapes(self) -> Sequence[Shape]:
        return self.module.blueprint(*self.input_shapes, dtype=self.input_dtypes).output_shapes

    def outline(self) -> list[str] | None:
        """What `inspect` shows in place of layers, if the files have none."""
        return None

    def blueprints(self) -> list[Blueprint]:
        """Those of the latest `run_on`."""
        return [self._compiled.blueprint()]

    def for_tuning(self) -> nn.Module:
        return self.module

    @property
    def classes(self) -> int | None:
        """How many there are, if that can be told."""
        return None if self.detects or len(self._output_shapes[0]) < 2 else self._output_shapes[0][1]

    def image_shape(self, size: tuple[int, int] | None) -> tuple[int, int, int] | None:
        """Channels, height and width, if the network takes images. `size` replaces the last two."""
        shape = self.input_shapes[0]
        return (shape[1], *(size or (shape[2], shape[3]))) if len(shape) == 4 else None

    def layers(self, blueprint: ModuleBlueprint) -> Sequence[Layer]:
        return blueprint.layers

    @property
    def reads_steps(self) -> bool:
        """Whether the input is a sequence for recurrent layers."""
        return self.label_dtype is not None

    def dynamic_axes(self) -> dict[str, dict[int, str]] | None:
        """For `--dynamic`: the batch, and the axes after the channels. None leaves them for the export to find."""
        if self.reads_steps:
            return None
        first, axes = self.input_shapes[0], {}
        names = ["length"] if len(first) < 4 else ["depth", "height", "width"][5 - len(first) :]
        spatial = dict(enumerate(names, max(len(first) - len(names), 1))) if len(first) > 1 else {}
        for name, shape in zip(self.input_names or ["input"], self.input_shapes, strict=True):
            alike = len(shape) == len(first) and all(shape[axis] == first[axis] for axis in spatial)
            axes[name] = ({0: "batch"} if shape[0] == first[0] else {}) | (spatial if alike else {})
        return axes

    def declared_axes(self) -> dict[str, dict[int, str]] | None:
        """Those that are dynamic without `--dynamic`. None leaves them for the export to find."""
        return None

    def named_axes(self) -> list[list[Axis]]:
        """Those of each input, for a native library."""
        shapes = self.input_shapes
        layout = {0: "batch", 1: "steps"} if len(shapes[0]) == 2 else {0: "steps", 1: "batch"}
        named = [*(self.dynamic_axes() or {"": layout}).values(), *[{}] * len(shapes)]
        return [
            [Axis(n, names.get(i), names.get(i) in ("batch", "steps")) for i, n in enumerate(shape)]
            for shape, names in zip(shapes, named, strict=False)
        ]

    @property
    def takes_any_batch(self) -> bool:
        """Unless the user has named one."""
        return not self._given_shapes and self.named_axes()[0][0].varies

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Round a trace or a run, for a format whose mistakes show only then."""
        yield

    def as_it_is(self) -> Conversion:
        return Conversion(self.module)

    def with_boxes(self, threshold: float | None, overlap: float | None) -> Conversion:
        """A detector with its decoding and suppression."""
        if (threshold, overlap) != (None, None):
            raise CommandError(f"{self.path} has its own threshold and overlap in its graph, which cannot be changed.")
        return self.as_it_is()

    def save(self, path: Path) -> None:
        """A quantised model whole, and of any other its weights."""
        if self.quantization:
            import_module("corundum.quantization").save(self.network, path)
        else:
            self.save_weights(path)

    def save_weights(self, path: Path) -> None:
        files.save(self.module.state_dict(), path)

    @cached_property
    def _compiled(self) -> Compiled[Any]:
        return compile(self.module)

    def run_on(self, inputs: Sequence[Array]) -> list[Array]:
        return outputs_of(self._compiled, inputs, self.device)

    def run(self, sample: Array) -> list[Array]:
        """The outputs for a batch of one."""
        return self.run_on([sample[None].astype(self.input_dtypes[0], copy=False)])

    def read_image(self, path: Path, grey: bool) -> Array:
        return read_image(path, grey=grey)

    def last_operators(self) -> Iterator[str]:
        """Those that make the first output, from the last one back, as far as the files name them."""
        return iter(())

    def prepare(self, image: Array, scaling: Scaling, fit: str | None) -> Array:
        """An image as one sample."""
        fitted, size = Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image), self._size
        if fit == "stretch":
            fitted = fitted.resize(size, Image.Resampling.BILINEAR)
        elif fit == "letterbox":
            fitted = ImageOps.pad(fitted, size, Image.Resampling.BILINEAR, _GREY)
        else:
            fitted = ImageOps.fit(fitted, size, Image.Resampling.BILINEAR)
        return scaling(np.atleast_3d(np.asarray(fitted)))

    def detect(self, image: Array, scaling: Scaling, fit: str | None, threshold: float, overlap: float | None) -> Boxes:
        raise CommandError(f"{self.path} finds no boxes.")

    @property
    def _size(self) -> tuple[int, int]:
        return self.input_shapes[0][3], self.input_shapes[0][2]
