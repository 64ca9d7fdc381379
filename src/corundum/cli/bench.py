"""`corundum bench`."""

import json
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import BadParameter, Option

from corundum.backends.cpu import get_num_threads
from corundum.cli.arrays import read_inputs
from corundum.cli.checking import difference
from corundum.cli.models import open_model
from corundum.cli.models.model import Model
from corundum.cli.options import ModelArgument, ShapesOption, WeightsOption, parse_shapes
from corundum.cli.terminal import say
from corundum.cli.timing import Timing, Trial, apart, time_corundum, time_onnx_runtime
from corundum.compiler.report import KernelTime, table
from corundum.ir.dtypes import Array
from corundum.ir.errors import CorundumError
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
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Time a model and show its slowest kernels, with ONNX Runtime beside it if that is installed."""
    shapes, counts = parse_shapes(input_shape), _thread_counts(threads)
    if inputs and shapes:
        raise BadParameter("give one or the other.", param_hint="--input and --input-shape")
    model = open_model(path, weights, shapes)
    arrays = read_inputs(model, inputs) if inputs else model.noise(model.input_shapes, np.random.default_rng(0))
    timings: dict[tuple[str, int], Timing] = {}
    with tempfile.TemporaryDirectory() as folder:
        file = _onnx_file(model, arrays, Path(folder))
        for count in counts:
            trial = Trial(arrays, count, seconds)
            timings[_OURS, count] = apart(time_corundum, trial, path, weights, shapes)
            try:
                if file:
                    timings[_THEIRS, count] = apart(time_onnx_runtime, trial, file)
            except CorundumError as error:
                file = None
                warnings.warn(f"{_THEIRS} cannot run this model: {error}", stacklevel=1)
    pairs = [(timings[_OURS, count], theirs) for (name, count), theirs in timings.items() if name == _THEIRS]
    gap = max((each for a, b in pairs for each in map(difference, a.outputs, b.outputs)), default=None)
    kernels = _slowest(timings[_OURS, counts[-1]].kernels)
    if as_json:
        runs = [{"runtime": name, "threads": count, **_figures(each)} for (name, count), each in timings.items()]
        print(json.dumps({"runs": runs, "difference": gap and min(gap, np.finfo(float).max), "kernels": kernels}))
        return
    say(f"model    {model.path} ({model.format})", f"input    {', '.join(f'{x.dtype}{list(x.shape)}' for x in arrays)}")
    say("", *_table_of(timings), "")
    for count in (count for name, count in timings if name == _THEIRS):
        ratio = timings[_THEIRS, count].median / timings[_OURS, count].median
        say(f"With {quantity(count, 'thread')}, {_OURS} is {ratio:.2f} times as fast as {_THEIRS}.")
    if gap is not None:
        say(f"The largest difference in their results is {gap:.1e}.", "")
    rows = [(f"{x['seconds'] * 1e3:.3f}", f"{x['share']:.0%}", str(x["launches"]), x["kernel"][:80]) for x in kernels]
    say(*table([("ms", "share", "launches", "slowest kernels"), *rows], right=range(3)).splitlines())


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
    if model.format == "ONNX" and model.weights == model.path:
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
