"""`corundum convert`."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, BadParameter, Option

from corundum.cli.calibration import Quantizing
from corundum.cli.checking import largest_difference, largest_in_stages, longer, open_session, tolerance_of
from corundum.cli.models import open_model
from corundum.cli.models.model import Conversion, Model
from corundum.cli.options import (
    BgrOption,
    CalibrationOption,
    Cpu,
    LengthsOption,
    Levels,
    MaxErrorOption,
    MeanOption,
    ModelArgument,
    OverlapOption,
    QuantizeOption,
    ScaleOption,
    ShapesOption,
    StdOption,
    TargetOption,
    ThresholdOption,
    WeightsOption,
    parse_lengths,
    parse_shapes,
)
from corundum.cli.terminal import CommandError, refuse_existing, say
from corundum.ir.errors import CorundumError
from corundum.onnx import export
from corundum.onnx.serialization import data_path
from corundum.storage.atomic import replacing, require_replaceable
from corundum.wording import install

Axes = Mapping[str, Mapping[int, str]]


def convert(
    path: ModelArgument,
    out: Annotated[
        Path, Argument(metavar="OUT", help="A .onnx file, a native library as .so or .o, or a .safetensors of weights.")
    ],
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    dynamic: Annotated[bool, Option("--dynamic", help="Take any length, height and width, besides any batch.")] = False,
    boxes: Annotated[bool, Option("--boxes", help="Include a detector's decoding and suppression.")] = False,
    threshold: ThresholdOption = None,
    overlap: OverlapOption = None,
    lengths: LengthsOption = None,
    target: TargetOption = None,
    quantize: QuantizeOption = None,
    calibration: CalibrationOption = None,
    max_error: MaxErrorOption = None,
    scale: ScaleOption = None,
    mean: MeanOption = "0",
    std: StdOption = "1",
    bgr: BgrOption = False,
    force: Annotated[bool, Option("--force", help="Replace OUT if it exists.")] = False,
) -> None:
    """Write a model as ONNX or as a native library, and check the result; or write its weights. It may be quantised.

    The check uses two sizes of each dynamic axis, and measures differences against the output's largest value or 1,
    whichever is more. A detector is checked up to its scores, and then from ONNX Runtime's scores to its boxes. If it
    finds nothing in noise, only the first part is tested. For a detector's library, a difference is only a warning.

    An ONNX model keeps its own dynamic axes. A Darknet [rnn] takes only the steps in --input-shape STEPS,1,INPUTS.
    Calibration draws up to 32 batches from images or data, and takes one from each file of arrays.
    """
    shapes, suffix = parse_shapes(input_shape), out.suffix.lower()
    ranges, is_library = parse_lengths(lengths), out.suffix in (".so", ".o")
    if suffix not in (".onnx", ".safetensors") and not is_library:
        raise BadParameter(f"{out} must end in .onnx, .so, .o or .safetensors.", param_hint="OUT")
    if suffix == ".safetensors" and boxes:
        raise BadParameter("it is for ONNX or a library: weights hold no decoding.", param_hint="--boxes")
    if not is_library and (lengths or target):
        raise BadParameter("they are for a library, a .so or a .o.", param_hint="--lengths and --target")
    if target and Cpu["aarch64"] in target and len(set(target)) > 1:
        raise BadParameter("a library is for x86-64 or for aarch64, not for both.", param_hint="--target")
    if is_library and dynamic:
        raise BadParameter("a library needs limits, as in --lengths height=32..640:32.", param_hint="--dynamic")
    if suffix != ".onnx" and dynamic:
        raise BadParameter("it is for ONNX only: weights hold no shapes of inputs.", param_hint="--dynamic")
    if not boxes and (threshold, overlap) != (None, None):
        raise BadParameter("they are for --boxes.", param_hint="--threshold and --overlap")
    quantizing = Quantizing(quantize, calibration or (), max_error, Levels(scale, mean, std), bgr)
    quantizing.check()
    require_replaceable(out)
    refuse_existing(out, force)
    if not out.absolute().parent.is_dir():
        raise CommandError(f"{out.parent} is not a folder.")
    model = open_model(path, weights, shapes)
    if out.exists() and any(source and out.samefile(source) for source in (model.path, model.weights)):
        raise CommandError(f"{out} is the model's own file, and would be lost. Choose another name.")
    if boxes and not model.detects:
        raise CommandError(f"{path} is no detector, so --boxes has nothing to decode.")
    if quantize:
        say(quantizing.apply(model))
    if suffix == ".safetensors":
        model.save(out)
    else:
        conversion = model.with_boxes(threshold, overlap) if boxes else model.as_it_is()
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder, out.name)
            if is_library:  # Its code generators load only now.
                import_module("corundum.cli.libraries").convert(model, conversion, trial, out, ranges, target, force)
            else:
                _write_checked(model, conversion, _dynamic_axes(model) if dynamic else model.declared_axes(), trial)
                _deliver(trial, out, force)
    say(f"Wrote {out}, {out.stat().st_size:,} bytes")


def _dynamic_axes(model: Model) -> Axes | None:
    """Strides round, so even a dense layer allows a few sizes. That is not what the option asks for."""
    if (axes := model.dynamic_axes()) is not None:
        pairs = zip(model.input_shapes, axes.values(), strict=True)
        try:
            shapes = ([longer(n, named.get(i)) for i, n in enumerate(shape)] for shape, named in pairs)
            model.module.blueprint(*shapes, dtype=model.input_dtypes)
        except CorundumError as error:
            raise CommandError(f"{model.path} takes no larger input, so it cannot be --dynamic. {error}") from None
    return axes


def _write_checked(model: Model, conversion: Conversion, axes: Axes | None, path: Path) -> None:
    _export(model, conversion, axes, path, model.output_names)
    try:
        runtime = import_module("onnxruntime")
    except ModuleNotFoundError:
        warnings.warn(f"The result is not checked, as ONNX Runtime is missing. {install('onnxruntime')}", stacklevel=1)
    else:
        session = open_session(runtime, path)
        for side, ports in (("takes", session.get_inputs()), ("gives", session.get_outputs())):
            say(*(f"{side} {port.name} [{', '.join(map(str, port.shape))}]" for port in ports))
        if any(len(port.shape) == 3 and port.shape[:2] == [1, "batch"] for port in session.get_inputs()):
            warnings.warn("The file takes sequences of one step only. Give --input-shape for more.", stacklevel=1)
        if stages := conversion.stages:
            _export(model, Conversion(stages.scoring), axes, scoring := path.with_suffix(".scoring"))
            largest = largest_in_stages(model, stages, open_session(runtime, scoring), session)
        else:
            largest = largest_difference(model, model.module, session)
        limit = tolerance_of(model)
        verdict = f"The largest difference in ONNX Runtime is {largest:.1e}, and the limit is {limit:.0e}."
        if largest > limit:
            raise CommandError(f"{verdict} Nothing was written.")
        say(verdict)


def _export(
    model: Model, conversion: Conversion, axes: Axes | None, path: Path, output_names: Sequence[str] | None = None
) -> None:
    function, settings, _ = conversion
    examples = [*map(np.zeros, model.input_shapes, model.input_dtypes), *settings]
    export(function, examples, path, input_names=model.input_names, output_names=output_names, dynamic_axes=axes)


def _deliver(trial: Path, out: Path, force: bool) -> None:
    """A file takes its place only once it has passed, and together with its weights if they are apart."""
    with replacing(out) as file:
        file.write(trial.read_bytes())
        if data_path(trial).exists():
            data = data_path(out)
            refuse_existing(data, force)
            with data_path(trial).open("rb") as source, replacing(data) as target:
                shutil.copyfileobj(source, target)
            say(f"Wrote {data}, {data.stat().st_size:,} bytes. Keep it beside {out.name}.")
