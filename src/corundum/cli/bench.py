"""`corundum bench`."""

import json
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import BadParameter, Option

from corundum.backends.cpu import get_num_threads
from corundum.cli.arrays import read_inputs
from corundum.cli.calibration import Quantizing
from corundum.cli.checking import difference
from corundum.cli.models import open_model
from corundum.cli.models.model import Model
from corundum.cli.options import (
    BgrOption,
    CalibrationOption,
    Levels,
    MaxErrorOption,
    MeanOption,
    ModelArgument,
    QuantizeOption,
    ScaleOption,
    ShapesOption,
    StdOption,
    WeightsOption,
    parse_shapes,
)
from corundum.cli.terminal import say
from corundum.cli.timing import Timing, Trial, in_subprocess, time_corundum, time_onnx_runtime
from corundum.compiler.report import KernelTime, table
from corundum.ir.dtypes import Array, is_floating
from corundum.ir.errors import CorundumError
from corundum.nn.layer_weights import Use
from corundum.onnx import export
from corundum.wording import install, quantity

_OURS, _THEIRS = "corundum", "ONNX Runtime"
_SLOWEST = 5
_MOST_THREADS = 1024


def bench(
    path: ModelArgument,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    inputs: Annotated[
        list[Path] | None,
        Option("--input", metavar="FILE", help="One .npz, or a .npy for each input.  [default: made-up inputs]"),
    ] = None,
    threads: Annotated[str | None, Option(metavar="N,N", help="The counts to try.  [default: one to a core]")] = None,
    seconds: Annotated[float, Option(metavar="S", min=0, max=3600, help="For each runtime and count.")] = 3,
    quantize: QuantizeOption = None,
    calibration: CalibrationOption = None,
    max_error: MaxErrorOption = None,
    scale: ScaleOption = None,
    mean: MeanOption = "0",
    std: StdOption = "1",
    bgr: BgrOption = False,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Time a model and show its slowest kernels, with ONNX Runtime beside it if that is installed.

    A model of another format is exported for ONNX Runtime. Each row has at least five calls. Without --calibration,
    int8 convolutions are calibrated on the timed input. With --quantize, the JSON also has error.
    """
    shapes, counts = parse_shapes(input_shape), _thread_counts(threads)
    if inputs and shapes:
        raise BadParameter("give one or the other.", param_hint="--input and --input-shape")
    quantizing = Quantizing(quantize, calibration or (), max_error, Levels(scale, mean, std), bgr)
    quantizing.check()
    model = open_model(path, weights, shapes)
    arrays = read_inputs(model, inputs) if inputs else model.noise(model.input_shapes, np.random.default_rng(0))
    timings: dict[tuple[str, int], Timing] = {}
    with tempfile.TemporaryDirectory() as folder:
        file = _onnx_file(model, arrays, Path(folder))
        small, narrow = Path(folder, "quantized.safetensors"), f"{_OURS} {quantize}"
        if quantize:
            summary = quantizing.apply(model, tuple(arrays) if quantize == "int8" and _convolves(model) else None)
            model.save(small)
        for count in counts:
            trial = Trial(arrays, count, seconds)
            timings[_OURS, count] = in_subprocess(time_corundum, trial, path, weights, shapes)
            if quantize:
                timings[narrow, count] = in_subprocess(time_corundum, trial, small, None, shapes)
            try:
                if file:
                    timings[_THEIRS, count] = in_subprocess(time_onnx_runtime, trial, file)
            except CorundumError as error:
                file = None
                warnings.warn(f"{_THEIRS} cannot run this model: {error}", stacklevel=1)
    pairs = [(timings[_OURS, count], theirs) for (name, count), theirs in timings.items() if name == _THEIRS]
    gap = max((each for a, b in pairs for each in map(difference, a.outputs, b.outputs)), default=None)
    kernels = _slowest(timings[narrow if quantize else _OURS, counts[-1]].kernels)
    loss = _error(timings[narrow, counts[-1]].outputs, timings[_OURS, counts[-1]].outputs) if quantize else None
    if as_json:
        runs = [{"runtime": name, "threads": count, **_figures(each)} for (name, count), each in timings.items()]
        gap, loss = (x and min(np.finfo(float).max, x) for x in (gap, loss))
        print(json.dumps({"runs": runs, "difference": gap, "kernels": kernels} | ({"error": loss} if quantize else {})))
        return
    say(f"model    {model.path} ({model.format})", f"input    {', '.join(f'{x.dtype}{list(x.shape)}' for x in arrays)}")
    say("", *_table_of(timings), "")
    for count in (count for name, count in timings if name == _THEIRS):
        ratio = timings[_THEIRS, count].median / timings[_OURS, count].median
        say(f"With {quantity(count, 'thread')}, {_OURS} is {ratio:.2f} times as fast as {_THEIRS}.")
    if gap is not None:
        say(f"The largest difference in their results is {gap:.1e}.", "")
    if quantize:
        for count in counts:
            ratio = timings[_OURS, count].median / timings[narrow, count].median
            say(f"With {quantity(count, 'thread')}, {quantize} is {ratio:.2f} times as fast as the original.")
        say(summary, f"On the input that was timed, it is {loss:.2%}.", "")
    rows = [(f"{x['seconds'] * 1e3:.3f}", f"{x['share']:.0%}", str(x["launches"]), x["kernel"][:80]) for x in kernels]
    say(*table([("ms", "share", "launches", "slowest kernels"), *rows], right=range(3)).splitlines())


def _convolves(model: Model) -> bool:
    """Then int8 needs some calibration to show its speed."""
    return any(use is Use.FILTERS for module in model.network.modules() for _, use in module._layer_weights())


def _error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """As the report measures it. A detector that finds another number of boxes has no finite one."""
    pairs = [(x, y) for x, y in zip(actual, expected, strict=True) if is_floating(y.dtype)]
    if any(x.shape != y.shape for x, y in pairs):
        return np.inf
    relative_error = import_module("corundum.quantization.calibration").relative_error
    return float(relative_error([x for x, _ in pairs], [y for _, y in pairs]))


def _thread_counts(text: str | None) -> list[int]:
    if text is None:
        return [get_num_threads()]
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 5 and 0 < int(part) <= _MOST_THREADS for part in parts):
        raise BadParameter(f"{text!r} is not counts from 1 to {_MOST_THREADS}, such as 1,4.", param_hint="--threads")
    return list(dict.fromkeys(map(int, parts)))


def _onnx_file(model: Model, inputs: Sequence[Array], folder: Path) -> Path | None:
    """What ONNX Runtime is to run, if anything."""
    if find_spec("onnxruntime") is None:
        warnings.warn(f"There is no {_THEIRS} to compare with. {install('onnxruntime')}", stacklevel=1)
        return None
    if model.format == "ONNX" and model.weights == model.path and not model.quantization:
        return model.path
    try:
        export(model.module, tuple(inputs), file := folder / "model.onnx", dynamic_axes={})
    except CorundumError as error:
        warnings.warn(f"{_THEIRS} is left out. {error}", stacklevel=1)
        return None
    return file


def _figures(timing: Timing) -> dict[str, float]:
    return {name: getattr(timing, name) for name in ("first_call", "median", "percentile_99", "calls", "memory")}


def _table_of(timings: dict[tuple[str, int], Timing]) -> list[str]:
    rows = [("runtime", "threads", "load and first call", "median", "99th percentile", "calls", "memory")]
    for (name, count), x in timings.items():
        times = f"{x.first_call:.2f} s", f"{x.median * 1e3:.3f} ms", f"{x.percentile_99 * 1e3:.3f} ms"
        rows.append((name, str(count), *times, f"{x.calls:,}", f"{x.memory / 1e6:,.0f} MB"))
    return table(rows, right=range(1, 7)).splitlines()


def _slowest(kernels: Sequence[KernelTime]) -> list[dict[str, Any]]:
    """Launches of one kind count together."""
    times: dict[str, list[float]] = defaultdict(list)
    for kernel in kernels:
        times[kernel.name].append(kernel.seconds)
    total = sum(kernel.seconds for kernel in kernels) or 1
    return [
        {"kernel": name, "launches": len(each), "seconds": sum(each), "share": sum(each) / total}
        for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))[:_SLOWEST]
    ]
