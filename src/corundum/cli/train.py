"""`corundum train`."""

import json
import logging
import math
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import BadParameter, Option

from corundum import cuda
from corundum.backends import backend_for
from corundum.backends.cpu import get_num_threads
from corundum.cli.model_sources import find_model_source
from corundum.cli.options import (
    DateOrderOption,
    DecimalOption,
    DeviceOption,
    EncodingOption,
    Levels,
    MeanOption,
    ScaleOption,
    SheetOption,
    StdOption,
    parse_size,
)
from corundum.cli.summary import describe, omissions_unlogged
from corundum.cli.terminal import say
from corundum.data import Pixels, Splits, fashion_mnist, open_data
from corundum.data.pixels import AUGMENTATIONS
from corundum.distributed import get_local_rank
from corundum.models.predictor import ARCHITECTURES, Predictor
from corundum.random import manual_seed
from corundum.training.fitting import Result, fit
from corundum.training.folder import RunFolder
from corundum.training.metrics import summary
from corundum.training.ranks import Ranks
from corundum.training.schedules import CURVES
from corundum.wording import quantity

Task = StrEnum("Task", ["classification", "regression"])
Folders = StrEnum("Folders", ["classes", "splits"])
Curve = StrEnum("Curve", list(CURVES))  # type: ignore[misc]
Precision = StrEnum("Precision", ["float32", "bfloat16", "float16"])

_FIGURES = ("accuracy", "mean_absolute_error", "root_mean_squared_error", "loss")


class Recipe(NamedTuple):
    """The defaults for a kind of data."""

    batch_size: int
    lr: float
    steps: int
    """Small data gets more epochs, so as to have this many steps, but at most `most_epochs`."""
    most_epochs: int
    patience: int = 0
    clip: float | None = None

    def epochs(self, samples: int, batch_size: int) -> int:
        return min(max(math.ceil(self.steps / math.ceil(samples / batch_size)), 3), self.most_epochs)


_IMAGES = Recipe(batch_size=128, lr=0.002, steps=80, most_epochs=30)
_TUNING = Recipe(batch_size=32, lr=0.001, steps=80, most_epochs=15)
_PUBLISHED = _TUNING._replace(lr=0.002)  # These weights are large, so a step changes them less.
_TABLES = Recipe(batch_size=64, lr=0.001, steps=2000, most_epochs=100, patience=10)
_TEXT = Recipe(batch_size=32, lr=0.01, steps=300, most_epochs=50, patience=10, clip=1)


def _positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise BadParameter(f"{number} is not a positive, finite number.")
    return number


def _share(number: float) -> float:
    if not 0 <= number < 1:
        raise BadParameter(f"{number} is not a share, from 0 to below 1.")
    return number


def _by_data(metavar: str, text: str, **checks: Any) -> Any:
    return Option(metavar=metavar, help=f"{text}  [default: to suit the data]", **checks)


def train(
    data: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="A folder of images or of IDX files; a table in .csv, .xlsx or .parquet; a .npz, .npy, .rec or .txt"
            " file; or fashion-mnist."
            "  [default: a sample of Fashion-MNIST]",
        ),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="What to predict: a name, or a position as in -1.")
    ] = None,
    task: Annotated[Task | None, Option(help="What the target is.  [default: told from its values]")] = None,
    categorical: Annotated[list[str] | None, Option(metavar="COLUMN", help="Its numbers are only names.")] = None,
    numeric: Annotated[list[str] | None, Option(metavar="COLUMN", help="It is a measurement, and no id.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out.")] = None,
    decimal: DecimalOption = None,
    date_order: DateOrderOption = None,
    sheet: SheetOption = None,
    encoding: EncodingOption = None,
    folders: Annotated[
        Folders | None, Option(help="What the top folders of images are.  [default: told from their subfolders]")
    ] = None,
    image_size: Annotated[str | None, _by_data("SIZE", "Images are fitted to this, as in 64 or 48x64.")] = None,
    augment: Annotated[str, Option(metavar="NAMES", help=f"Any of {','.join(AUGMENTATIONS)}.")] = "",
    context: Annotated[int | None, Option(metavar="N", min=1, help="Characters in a sample.  [default: 128]")] = None,
    validation: Annotated[
        float, Option(metavar="SHARE", callback=_share, help="To hold out, if the data has no such part.")
    ] = 0.1,
    model: Annotated[str | None, _by_data("NAME|FILE", f"{', '.join(ARCHITECTURES)}, or a classifier to tune.")] = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Start from published ImageNet weights.")] = False,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Start from these weights for --model.")] = None,
    freeze: Annotated[bool, Option("--freeze", help="Train only the new last layer.")] = False,
    scale: ScaleOption = None,
    mean: MeanOption = "0",
    std: StdOption = "1",
    epochs: Annotated[int | None, _by_data("N", "Passes over the training data.", min=1)] = None,
    batch_size: Annotated[int | None, _by_data("N", "Samples in each step, of all ranks together.", min=1)] = None,
    lr: Annotated[float | None, _by_data("RATE", "Adam's first learning rate.", callback=_positive)] = None,
    schedule: Annotated[Curve, Option(help="How the rate falls to zero, if it does.")] = Curve["linear"],
    clip: Annotated[float | None, _by_data("NORM", "The largest norm of the gradients.", callback=_positive)] = None,
    patience: Annotated[int | None, _by_data("N", "Stop after N epochs with no gain; 0 never does.", min=0)] = None,
    precision: Annotated[Precision, Option(help="Of the activations.")] = Precision.float32,
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**32 - 1, help="Decides the first weights and the shuffling.")
    ] = 0,
    device: DeviceOption = "cpu",
    out: Annotated[Path | None, Option(metavar="DIR", help="For the model, checkpoints and metrics.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the run that is in --out.")] = False,
    checkpoint_seconds: Annotated[
        float, Option(metavar="S", callback=_positive, help="Between checkpoints within an epoch.")
    ] = 300,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON, and progress to stderr.")] = False,
) -> None:
    """Train a model on images, a table or a text, and evaluate it on held-out data.

    With --json, loss is the mean cross-entropy, or the mean squared error of the standardised target. seconds covers
    training and evaluation, and samples_per_second only the training steps. Without held-out data, only those two are
    there.

    With --pretrained, images of less than 56 pixels are scaled to four times their side, and at least 64. --freeze also
    keeps the running statistics.
    """
    if (resume or force) and out is None:
        raise BadParameter("it needs --out.", param_hint="--resume" if resume else "--force")
    if resume and force:
        raise BadParameter("give one or the other.", param_hint="--resume and --force")
    ranks = Ranks()
    backend_for(device)  # Fails before a data set is fetched.
    if device == "cuda" and ranks.size > 1:
        device = f"cuda:{get_local_rank() % cuda.device_count()}"
    leads, stream = ranks.is_leader, sys.stderr if as_json else sys.stdout
    if not leads:
        logging.getLogger("corundum").setLevel(logging.WARNING)
    tell: Callable[..., None] = partial(say, stream=stream) if leads else lambda *_: None

    size, augmentations = parse_size(image_size), _augmentations(augment)
    opener = partial(
        _opener(data),
        target=target,
        task=task and task.value,
        folders=folders and folders.value,
        sheet=sheet,
        encoding=encoding,
    )
    source = find_model_source(model, pretrained, weights, freeze, size, Levels(scale, mean, std), opener)
    with omissions_unlogged():
        splits = opener(
            validation=validation,
            augment=augmentations,
            image_size=None if source.pixels else size,
            pixels=source.pixels,
            categorical=categorical or (),
            numeric=numeric or (),
            ignore=ignore or (),
            date_order=date_order and date_order.value,
            decimal=decimal and decimal.value,
            context=context,
        )
    if patience and not len(splits.validation):
        raise BadParameter("it watches held-out data, and there is none.", param_hint="--patience")
    manual_seed(seed)
    predictor = source.build(splits.preprocessing).to(device)
    recipe = _PUBLISHED if pretrained else _TUNING if source.trained else _recipe(splits)
    batch_size = batch_size or recipe.batch_size
    tell(*_introduction(predictor, splits, source.trained), *describe(splits))
    if ranks.size > 1:
        tell(f"{ranks.size} ranks share each batch of {batch_size}, with {quantity(get_num_threads(), 'thread')} each")

    result = fit(
        predictor,
        splits,
        epochs=epochs or recipe.epochs(len(splits.training), batch_size),
        batch_size=batch_size,
        lr=lr or recipe.lr * (10 if freeze else 1),  # A last layer alone has no features to spoil.
        schedule=schedule.value,
        clip=clip or recipe.clip,
        precision=precision.value,
        patience=(recipe.patience if patience is None and len(splits.validation) else patience) or None,
        seed=seed,
        out=out,
        resume=resume,
        overwrite=force,
        checkpoint_seconds=checkpoint_seconds,
        progress=stream,
    )
    speed = sum(each["samples"] for each in result.history) / sum(each["seconds"] for each in result.history)
    skipped = set[str]().union(*ranks.collect(splits.skipped))
    tell(*_conclusion(result, speed, len(skipped), out))
    if as_json and leads:
        figures = {name: result.metrics[name] for name in _FIGURES if name in result.metrics}
        print(json.dumps(figures | {"seconds": result.seconds, "samples_per_second": speed}))


def _opener(data: str | None) -> Callable[..., Splits]:
    if data is None:
        return fashion_mnist.sample
    if data != "fashion-mnist" and not (data and Path(data).exists()):
        raise BadParameter(f"{data!r} does not exist. Give a folder, a file, or fashion-mnist.", param_hint="--data")
    return partial(open_data, data)


def _augmentations(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if unknown := [name for name in names if name not in AUGMENTATIONS]:
        raise BadParameter(f"{unknown[0]!r} is none of {', '.join(AUGMENTATIONS)}.", param_hint="--augment")
    return names


def _recipe(splits: Splits) -> Recipe:
    data = splits.preprocessing
    return _TEXT if data.task == "text" else _IMAGES if isinstance(data.inputs, Pixels) else _TABLES


def _introduction(model: Predictor, splits: Splits, trained: bool) -> list[str]:
    data, parameters = splits.preprocessing, list(model.parameters())
    sizes = quantity(sum(x.size for x in parameters), "parameter")
    if model.frozen:
        sizes += f", of which {sum(x.size for x in parameters if x.requires_grad):,} are trained"
    count, shape = len(splits.training), " x ".join(map(str, data.input_shape))
    if data.task == "text":
        samples = f"{quantity(count, 'window')} of {shape} characters, from an alphabet of {data.outputs:,}"
    else:
        if isinstance(data.inputs, Pixels):
            samples = f"{quantity(count, 'image')} of {shape}"
        else:
            samples = f"{quantity(count, 'row')} of {shape} feature{'s' * (shape != '1')}"
        samples += f" in {data.outputs:,} classes" if data.classes else f" to predict the quantity {data.target.name}"
    return [
        f"{'Fine-tuning' if trained else 'Training'} {model.architecture} ({sizes}) on {splits.name}",
        f"{samples}, and {len(splits.validation):,} held out",
    ]


def _conclusion(result: Result, speed: float, skipped: int, out: Path | None) -> list[str]:
    lines = []
    if result.epoch < len(result.history):
        lines.append(f"Kept the weights of epoch {result.epoch}, which had the lowest held-out loss")
    outcome = f"Held-out {summary(result.metrics)}," if result.metrics else "Trained"
    lines.append(f"{outcome} in {result.seconds:.1f} s at {speed:,.0f} samples/s")
    if skipped:
        lines.append(f"Skipped {quantity(skipped, 'unreadable image')}")
    return lines + ([f"Saved {RunFolder(out).model}"] if out else [])
