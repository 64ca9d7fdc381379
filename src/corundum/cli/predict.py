"""`corundum predict`."""

import json
import sys
import warnings
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, BadParameter, Context, Exit, Option

from corundum import data
from corundum.cli.arrays import are_arrays, read_inputs, report_outputs, require_place
from corundum.cli.features import feature_lines, features_of, gives_features
from corundum.cli.images import find_images, place_drawings, read_labels
from corundum.cli.models import open_model
from corundum.cli.models.model import Model
from corundum.cli.options import (
    BgrOption,
    DateOrderOption,
    DecimalOption,
    DeviceOption,
    EncodingOption,
    Levels,
    MeanOption,
    ModelArgument,
    OverlapOption,
    ScaleOption,
    ShapesOption,
    SheetOption,
    StdOption,
    ThresholdOption,
    WeightsOption,
    parse_shapes,
)
from corundum.cli.predictions import TOP, channels_of, image_predictor, lines_of, report, save_drawing, scaling_of
from corundum.cli.progress import ItemProgress
from corundum.cli.tables import predict_tables
from corundum.cli.terminal import CommandError, complain, explained, say
from corundum.cli.texts import continue_texts
from corundum.data.tables.sheet import Reading
from corundum.ir.errors import FormatError
from corundum.models.predictor import Predictor
from corundum.wording import quantity

Fit = StrEnum("Fit", ["crop", "stretch", "letterbox"])

_IMAGES, _TABLES, _TEXT, _ARRAYS = "images", "tables", "text", "arrays"
_KINDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("path", "inputs", "weights", "as_json", "device"), ()),
    **dict.fromkeys(("length", "temperature", "seed"), (_TEXT,)),
    "top": (_IMAGES, _TABLES),
    **dict.fromkeys(("decimal", "date_order", "sheet", "encoding", "ids"), (_TABLES,)),
    **dict.fromkeys(("out", "force"), (_IMAGES, _ARRAYS)),
}
"""The data that each option is limited to, if that is not images."""


def predict(
    context: Context,
    path: ModelArgument,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images or folders of them; arrays; tables; or texts to continue.")
    ],
    weights: WeightsOption = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="The name of each class, one on a line.")] = None,
    top: Annotated[
        int | None, Option(metavar="N", min=1, help=f"The most to show.  [default: {TOP} classes, or all boxes]")
    ] = None,
    threshold: ThresholdOption = None,
    overlap: OverlapOption = None,
    input_shape: ShapesOption = None,
    fit: Annotated[Fit | None, Option(help="How an image gets the input's shape.  [default: as MODEL does]")] = None,
    scale: ScaleOption = None,
    mean: MeanOption = "0",
    std: StdOption = "1",
    bgr: BgrOption = False,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
    drawings: Annotated[
        Path | None, Option("--draw", metavar="DIR", help="Write each image there, with its labelled boxes.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the raw outputs to this .npy or .npz.")] = None,
    force: Annotated[bool, Option("--force", help="Let --draw and --out replace earlier files.")] = False,
    decimal: DecimalOption = None,
    date_order: DateOrderOption = None,
    sheet: SheetOption = None,
    encoding: EncodingOption = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="COLUMN", help="Copy it to the results.  [default: the table's id]")
    ] = None,
    length: Annotated[int, Option(metavar="N", min=1, help="Characters to add to a text.")] = 200,
    temperature: Annotated[
        float, Option(metavar="T", min=0, max=100, help="How boldly they are drawn. 0 takes the likeliest.")
    ] = 0.8,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the draws.")] = 0,
    device: DeviceOption = "cpu",
) -> None:
    """Show the classes, boxes or features of images, run on arrays, predict the rows of a table, or continue a text.

    A classifier ends in a softmax, a sigmoid, or a layer with fewer than 48 outputs or ImageNet's 1,000 or 1,001.
    Unless it is Darknet's, it gets a softmax if it needs one. MXNet's detectors are those with an SSD's output, or
    GluonCV's three.

    Files of arrays go to the inputs that they are named after, or else in order. In JSON, a number that is not finite
    is null, and a text model gives text and continuation. In CSV, several inputs add a column named file, and text that
    a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if out:
        require_place(out, force, list(map(Path, inputs)))
    model = open_model(path, weights, parse_shapes(input_shape))
    model.move_to(device)
    if isinstance(own := model.module, Predictor) and not isinstance(own.preprocessing.inputs, data.Pixels):
        if own.preprocessing.task == "text":
            _require_only(context, _TEXT)
            continue_texts(own, inputs, length, temperature, seed, as_json, device)
        else:
            _require_only(context, _TABLES)
            reading = Reading(decimal and decimal.value, date_order and date_order.value, sheet, encoding)
            predict_tables(own, list(map(Path, inputs)), reading, ids or None, top, as_json, device)
        return
    if are_arrays(inputs):
        _require_only(context, _ARRAYS)
        report_outputs(model, model.run_on(read_inputs(model, list(map(Path, inputs)))), out, as_json)
        return
    _require_only(context, _IMAGES)
    if out and (labels, top, threshold, overlap, drawings) != (None,) * 5:
        raise BadParameter("raw outputs have no labels, order or threshold, and are not drawn.", param_hint="--out")
    sources = find_images(list(map(Path, inputs)), drawings)
    places = place_drawings(sources, drawings, force) if drawings else [None] * len(sources)
    channels = channels_of(model)
    scaling = scaling_of(model, channels, Levels(scale, mean, std), bgr)
    if out:
        images = (model.read_image(file, channels == 1) for file, _ in sources)
        results = [model.run(model.prepare(image, scaling, fit and fit.value)) for image in images]
        report_outputs(
            model, [np.concatenate(list(map(np.atleast_1d, each))) for each in zip(*results, strict=True)], out, as_json
        )
        return
    look = image_predictor(model, scaling, fit and fit.value, _names(model, labels), top, threshold, overlap)
    if are_features := (labels, top, threshold) == (None,) * 3 and gives_features(model):
        note = f"{model.path} does not end like a classifier. If its outputs are scores, give --labels or --top."
        if drawings:
            raise CommandError(f"Features cannot be drawn, and {note}")
        say(note, stream=sys.stderr)

    reports: list[dict[str, Any]] = []
    with ItemProgress(sys.stderr, "images", len(sources)) as progress:
        for (file, _), place in zip(sources, places, strict=True):
            try:
                image = model.read_image(file, channels == 1)
            except (FormatError, OSError) as error:
                reports.append({"image": str(file), "error": explained(error)})
                with progress.aside():
                    complain("Error", explained(error))
            else:
                if are_features:
                    features = features_of(model, model.prepare(image, scaling, fit and fit.value))
                    found, lines = {"features": features}, feature_lines(features)
                else:
                    predictions = look(image)
                    found, lines = report(predictions, model), lines_of(predictions)
                    if place:
                        save_drawing(place, model.read_image(file, False) if channels == 1 else image, predictions)
                reports.append({"image": str(file), "width": image.shape[1], "height": image.shape[0], **found})
                if not as_json:
                    with progress.aside():
                        say(str(file), *lines)
            progress.advance()
    failed = sum("error" in each for each in reports)
    if as_json:
        print(json.dumps(reports))
    if drawings and failed < len(reports):
        say(f"Drew {quantity(len(reports) - failed, 'image')} in {drawings}", stream=sys.stderr)
    if failed:
        if len(reports) > 1:
            say(f"{failed:,} of {len(reports):,} images could not be read.", stream=sys.stderr)
        raise Exit(1)


def _require_only(context: Context, kind: str) -> None:
    """Refuse the options that are for models of other data."""
    for option in context.command.params:
        kinds = _KINDS.get(str(option.name), (_IMAGES,))
        source = context.get_parameter_source(str(option.name))
        if kinds and kind not in kinds and source and source.name == "COMMANDLINE":
            raise BadParameter(
                f"it is for {' and '.join(kinds)}, and this model takes {kind}.", param_hint=option.opts[0]
            )


def _names(model: Model, path: Path | None) -> Sequence[str]:
    if path is None:
        return model.labels
    labels, classes = read_labels(path), model.classes
    if classes is not None and len(labels) != classes:
        problem = f"{path} has {quantity(len(labels), 'label')}, but the model has {classes:,} classes."
        if len(labels) < classes:
            raise CommandError(problem)
        warnings.warn(f"{problem} The first {classes:,} are used.", stacklevel=1)
    return labels
