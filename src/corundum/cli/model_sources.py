"""Where the model of `corundum train` comes from: an architecture's name, published weights, or a classifier's file."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from typer import BadParameter

from corundum import finetune
from corundum.cli.models import open_model
from corundum.cli.models.model import Model
from corundum.cli.options import Levels
from corundum.cli.terminal import CommandError
from corundum.data import Pixels, Preprocessing, Splits
from corundum.models.predictor import ARCHITECTURES, Predictor, architectures_for, new_predictor
from corundum.models.resnet import PUBLISHED
from corundum.models.weights import download
from corundum.storage import load

Size = tuple[int, int]

_IMAGENET = Pixels((3, 224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
_IMAGENET_NETWORKS = ("resnet18", "resnet50", "mobilenet_v2")
_LARGEST_FOR_CNN = 96 * 96  # Its dense layer grows with the image.


class ModelSource(NamedTuple):
    build: Callable[[Preprocessing], Predictor]
    trained: bool = False
    pixels: Pixels | None = None
    """The images that trained weights expect."""


def find_model_source(
    model: str | None,
    pretrained: bool,
    weights: Path | None,
    freeze: bool,
    size: Size | None,
    levels: Levels,
    opener: Callable[[], Splits],
) -> ModelSource:
    if pretrained and weights:
        raise BadParameter("give one or the other.", param_hint="--pretrained and --weights")
    if pretrained and model not in (None, *PUBLISHED):
        raise BadParameter(f"there are published weights for {' and '.join(PUBLISHED)}.", param_hint="--pretrained")
    if model is not None and model not in ARCHITECTURES:
        if not Path(model).exists():
            raise BadParameter(f"{model!r} is no file, nor one of {', '.join(ARCHITECTURES)}.", param_hint="--model")
        return _from_file(open_model(Path(model), weights, ()), freeze, size, levels)
    if pretrained or weights:
        return _from_imagenet(model or "resnet18", weights, freeze, size or _imagenet_size(opener), levels)
    if freeze or levels.given:
        option = "--freeze" if freeze else "--scale, --mean and --std"
        raise BadParameter("a trained network is needed: give --pretrained, or a file as --model.", param_hint=option)
    return ModelSource(lambda data: new_predictor(model or _usual_architecture(data), data))


def _usual_architecture(data: Preprocessing) -> str:
    if len(suitable := architectures_for(data)) == 1:
        return suitable[0]
    _, height, width = data.input_shape
    return "mlp" if min(height, width) < 6 else "cnn" if height * width <= _LARGEST_FOR_CNN else "resnet18"


def _imagenet_size(opener: Callable[[], Splits]) -> Size:
    """Small images are enlarged only four times: more pixels would cost time, and hold no more detail."""
    logging.disable()  # Its notes come again when the data is opened for good.
    try:
        own = max(opener().preprocessing.input_shape[1:], default=0)
    finally:
        logging.disable(logging.NOTSET)
    side = min(max(4 * own, 64), _IMAGENET.shape[1])
    return side, side


def _from_imagenet(name: str, weights: Path | None, freeze: bool, size: Size | None, levels: Levels) -> ModelSource:
    if name not in _IMAGENET_NETWORKS:
        raise BadParameter(f"it is for {', '.join(_IMAGENET_NETWORKS)}, or a file as --model.", param_hint="--weights")
    try:
        state = load(weights or download(PUBLISHED[name]))
    except ImportError as error:
        raise CommandError(str(error)) from None
    return ModelSource(
        partial(finetune.tune_native, name, state, freeze=freeze), True, _adjusted(_IMAGENET, size, levels)
    )


def _from_file(model: Model, freeze: bool, size: Size | None, levels: Levels) -> ModelSource:
    if model.quantization:
        raise CommandError(f"{model.path} is quantised, and cannot be trained. Start from the original.")
    if isinstance(old := model.module, Predictor):
        if not isinstance(old.preprocessing.inputs, Pixels):
            raise CommandError(f"{model.path} takes no images, and its weights would mean nothing for other data.")
        if old.architecture in ARCHITECTURES:
            build = partial(finetune.tune_native, old.architecture, old.network.state_dict(), freeze=freeze)
        else:
            build = partial(finetune.FOREIGN[str(old.architecture)], old.network, freeze=freeze)
        return ModelSource(build, True, _adjusted(_in_bytes(old.preprocessing.inputs), size, levels))
    network = model.for_tuning()
    build = partial(finetune.FOREIGN[model.format.lower()], network, freeze=freeze)
    if (shape := model.image_shape(size)) is None:
        if levels.given:
            raise CommandError(f"{model.path} does not say that it takes images, so the data's own statistics apply.")
        return ModelSource(build, True)
    return ModelSource(build, True, _with_levels(shape, levels, model.pixel_scale))


def _in_bytes(pixels: Pixels) -> Pixels:
    """The same preparation, for levels up to 255. The new images show their own span and background."""
    mean, std = (tuple(x * 255 / pixels.white for x in each) for each in (pixels.mean, pixels.std))
    return replace(pixels, mean=mean, std=std, white=255, span=(), background=255)


def _adjusted(pixels: Pixels, size: Size | None, levels: Levels) -> Pixels:
    shape = (pixels.shape[0], *size) if size else pixels.shape
    return _with_levels(shape, levels, 1) if levels.given else replace(pixels, shape=shape)


def _with_levels(shape: tuple[int, int, int], levels: Levels, usual_scale: float) -> Pixels:
    factor, shift, spread = (each.ravel() for each in levels.parse(shape[0], usual_scale))
    if min(spread / factor) < 0:
        raise BadParameter("they must be positive.", param_hint="--scale and --std")
    return Pixels(shape, tuple(shift / factor), tuple(spread / factor))
