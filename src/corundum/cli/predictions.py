"""What `corundum predict` finds in an image, and how it tells of that: in lines, as JSON, or drawn."""

from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from typer import BadParameter

from corundum.cli.drawing import Prediction, draw
from corundum.cli.models.model import THRESHOLD, Model, Scaling
from corundum.cli.options import Levels
from corundum.cli.terminal import CommandError
from corundum.data.images import write_image
from corundum.ir.dtypes import Array
from corundum.primitives.nn.softmax import Softmax

TOP = 5
"""How many classes are shown, unless --top says."""
_JPEG_QUALITY = 95


def channels_of(model: Model) -> int:
    shape, *others = model.input_shapes
    if others or len(shape) != 4 or shape[1] not in (1, 3):
        shapes = " and ".join(str(list(each)) for each in model.input_shapes)
        raise CommandError(f"{model.path} takes {shapes}, and an image is [batch, 1 or 3, height, width].")
    return shape[1]


def scaling_of(model: Model, channels: int, levels: Levels, bgr: bool) -> Scaling:
    factor, shift, spread = levels.parse(channels, model.pixel_scale)
    return lambda image: (image.transpose(2, 0, 1)[:: -1 if bgr else 1] * factor - shift) / spread


def image_predictor(
    model: Model,
    scaling: Scaling,
    fit: str | None,
    names: Sequence[str],
    top: int | None,
    threshold: float | None,
    overlap: float | None,
) -> Callable[[Array], list[Prediction]]:
    """The function from an image to what is in it, best first."""

    def prediction(number: int, score: float, box: Any = None) -> Prediction:
        return Prediction(
            number, names[number] if number < len(names) else f"class {number}", score, box and tuple(box)
        )

    def detect(image: Array) -> list[Prediction]:
        boxes, scores, numbers = model.detect(
            image, scaling, fit, THRESHOLD if threshold is None else threshold, overlap
        )
        inside = np.nan_to_num(boxes).clip(0, image.shape[1::-1] * 2)
        return list(map(prediction, numbers.tolist(), scores.tolist(), inside.tolist()))[:top]

    def classify(image: Array) -> list[Prediction]:
        out = model.run(model.prepare(image, scaling, fit))[0]
        if out.ndim < 2 or prod(out.shape) != out.shape[1]:
            raise CommandError(
                f"{model.path} gives {list(out.shape)}, which is neither a score for each class nor boxes."
            )
        scores = out.ravel() if model.gives_probabilities else Softmax(0).reference(out.ravel())
        if not np.isfinite(scores).all():
            raise CommandError(
                f"{model.path} gives scores that are not finite. Check its weights and the preprocessing."
            )
        best = np.argsort(-scores, kind="stable")[: top or TOP].tolist()
        return [
            prediction(number, float(scores[number]))
            for number in best
            if threshold is None or scores[number] > threshold
        ]

    def measure(image: Array) -> list[Prediction]:
        assert model.measures
        out = model.run(model.prepare(image, scaling, fit))[0]
        name, values = model.measures.name, model.measures.restore(out)[0]
        return [Prediction(n, f"{name}[{n}]" if len(values) > 1 else name, x) for n, x in enumerate(values.tolist())]

    if model.measures and (top or threshold is not None):
        raise BadParameter(f"{model.path} predicts a quantity, and has no classes.", param_hint="--top and --threshold")
    if overlap is not None and not model.detects:
        raise BadParameter(f"{model.path} finds no boxes.", param_hint="--overlap")
    return detect if model.detects else measure if model.measures else classify


def report(predictions: Sequence[Prediction], model: Model) -> dict[str, Any]:
    entries = [
        {"class": number, "label": label, "score": round(score, 6)}
        | ({"box": [round(x, 2) for x in box]} if box else {})
        for number, label, score, box in predictions
    ]
    if model.measures:
        return {"values": {prediction.label: prediction.score for prediction in predictions}}
    return {"boxes" if model.detects else "classes": entries}


def lines_of(predictions: Sequence[Prediction]) -> list[str]:
    width = max((len(prediction.label) for prediction in predictions), default=0)
    return [
        f"  {score:.3f}  {f'{label:{width}}  {[round(x) for x in box]}' if box else label}"
        for _, label, score, box in predictions
    ] or ["  nothing found"]


def save_drawing(place: Path, image: Array, predictions: Sequence[Prediction]) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    options = {} if place.suffix == ".png" else {"quality": _JPEG_QUALITY, "subsampling": 0}
    write_image(place, draw(image, predictions), **options)
