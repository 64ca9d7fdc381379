"""A Darknet `.cfg` and its weights."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from corundum import darknet
from corundum.cli.models.model import THRESHOLD, Axis, Boxes, Conversion, Model, Scaling, Stages, is_tensor_file
from corundum.cli.terminal import CommandError
from corundum.darknet.boxes import OVERLAP, best
from corundum.darknet.heads import Head
from corundum.darknet.recurrent import RNNLayer
from corundum.finetune import load_model
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.nn.blueprint import Layer, ModuleBlueprint
from corundum.storage import files
from corundum.tensor import Tensor

_FORK_KEY = "darknet_fork"


class DarknetModel(Model):
    format, pixel_scale = "Darknet", 1 / 255
    module: darknet.Network
    gives_probabilities = True  # Darknet shows a classifier's last layer as it is.

    def __init__(self, path: Path, weights: Path | None, shapes: Sequence[Shape], untrained: bool) -> None:
        weights = path if is_tensor_file(path) else weights or _weights_beside(path, untrained)
        super().__init__(path, weights, shapes)
        if is_tensor_file(path):
            self.module = load_model(path)
        elif weights and weights.suffix == ".safetensors":
            self.module = darknet.load(path, fork=files.load_metadata(weights).get(_FORK_KEY))
            self.module.load_state_dict(files.load(weights))
        else:
            self.module = darknet.load(path, weights)
        if shapes and len(shapes[0]) == 4 and shapes[0][1] == self.module.input_shape[0]:
            self.module.input_shape = shapes[0][1:]  # Images are fitted to this.

    def _own_shapes(self) -> Sequence[Shape]:
        leading = (1, 1) if self.module.kind == "recurrent" else (1,)
        return [(*leading, *self.module.input_shape)]

    @property
    def detects(self) -> bool:
        return self.module.kind == "detector"

    @property
    def reads_steps(self) -> bool:
        return self.module.kind == "recurrent"

    @property
    def classes(self) -> int:
        return self.module.classes

    def last_operators(self) -> Iterator[str]:
        return (each.kind for each in reversed(self.module.summary))

    def layers(self, blueprint: ModuleBlueprint) -> Sequence[Layer]:
        sections = enumerate(zip(self.module.layers, self.module.summary, strict=True))
        return [blueprint.summarize(layer, str(index))._replace(kind=each.kind) for index, (layer, each) in sections]

    def named_axes(self) -> list[list[Axis]]:
        """An `[rnn]` is unrolled, so each number of steps takes a trace of its own."""
        (axes,) = super().named_axes()
        if any(isinstance(layer, RNNLayer) for layer in self.module.layers):
            axes[0] = axes[0]._replace(varies=False)
        return [axes]

    def with_boxes(self, threshold: float | None, overlap: float | None) -> Conversion:
        settings = THRESHOLD if threshold is None else threshold, _overlap(overlap)
        heads = [layer for layer in self.module.layers if isinstance(layer, Head)]

        def choosing(x: Tensor, *outputs: Tensor) -> Tensor:
            return best(heads, outputs, self.module._image_size(x), *settings)

        return Conversion(self.module.best_boxes, settings, Stages(self.module, choosing))

    def save_weights(self, path: Path) -> None:
        files.save(self.module.state_dict(), path, metadata={_FORK_KEY: self.module.fork})

    def prepare(self, image: Array, scaling: Scaling, fit: str | None) -> Array:
        return self.module.prepare(scaling(image), fit=fit)

    def detect(self, image: Array, scaling: Scaling, fit: str | None, threshold: float, overlap: float | None) -> Boxes:
        return self.module.detect(scaling(image), threshold, _overlap(overlap), fit=fit)


def _overlap(given: float | None) -> float:
    return OVERLAP if given is None else given


def _weights_beside(cfg: Path, optional: bool) -> Path | None:
    """Those of the cfg's own name; or those from its training, as `name_final.weights`; or the only ones there."""
    beside = sorted(file for file in cfg.parent.iterdir() if not file.name.startswith("."))
    cfgs, weights = ([file for file in beside if file.suffix.lower() == suffix] for suffix in (".cfg", ".weights"))
    unclaimed = [file for file in weights if all(file.stem != other.stem for other in cfgs)]
    found = (
        [file for file in weights if file.stem == cfg.stem]
        or [file for file in unclaimed if re.fullmatch(rf"{re.escape(cfg.stem)}_(\d+|best|final|last)", file.stem)]
        or (weights if len(cfgs) == 1 else [])
    )
    if len(found) != 1 and not optional:
        names = ", ".join(file.name for file in found) if found else f"no {cfg.stem}.weights"
        raise CommandError(f"{cfg} has {names} beside it. Say which weights to use with --weights.")
    return found[0] if len(found) == 1 else None
