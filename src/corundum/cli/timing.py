"""Timing one runtime on one model. Each measurement has a new process, so that its start and its memory are its own."""

import multiprocessing
import re
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from corundum.backends.cpu import set_num_threads
from corundum.cli.models import open_model
from corundum.cli.terminal import CommandError
from corundum.compiler.report import KernelTime
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape

_FEWEST_CALLS = 5


class Trial(NamedTuple):
    inputs: Sequence[Array]
    threads: int
    seconds: float


class Timing(NamedTuple):
    first_call: float
    """Loading the model, and its first call."""
    median: float
    percentile_99: float
    calls: int
    memory: int
    """The bytes by which the process's peak grew."""
    outputs: Sequence[Array]
    kernels: Sequence[KernelTime] = ()


def in_subprocess(function: Callable[..., Timing], *arguments: Any) -> Timing:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(function, *arguments).result()
        except BrokenExecutor:
            raise CommandError("The process that ran the model was killed, perhaps for want of memory.") from None


def _peak_bytes() -> int:
    if sys.platform == "linux":  # Its `ru_maxrss` starts from the parent's.
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    if sys.platform == "win32":
        return int(import_module("psutil").Process().memory_info().peak_wset)
    resource = import_module("resource")
    return int(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _timed(start: Callable[[], Callable[[], Sequence[Array]]], seconds: float) -> Timing:
    before, began = _peak_bytes(), time.perf_counter()
    run = start()
    outputs = [np.array(x) for x in run()]
    first_call, times = time.perf_counter() - began, list[float]()
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or len(times) < _FEWEST_CALLS:
        run()
        times.append(time.perf_counter() - began)
    median, worst = np.percentile(times, [50, 99]).tolist()
    return Timing(first_call, median, worst, len(times), _peak_bytes() - before, outputs)


def time_corundum(trial: Trial, path: Path, weights: Path | None, shapes: Sequence[Shape]) -> Timing:
    set_num_threads(trial.threads)
    models = []

    def start() -> Callable[[], Sequence[Array]]:
        models.append(model := open_model(path, weights, shapes))
        return lambda: model.run_on(trial.inputs)

    timing = _timed(start, trial.seconds)
    with redirect_stdout(None):
        return timing._replace(kernels=[row for each in models[0].blueprints() for row in each.profile(3)])


def time_onnx_runtime(trial: Trial, path: Path) -> Timing:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, trial.threads

    def start() -> Callable[[], Sequence[Array]]:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feed = {port.name: x for port, x in zip(session.get_inputs(), trial.inputs, strict=True)}
        return lambda: session.run(None, feed)

    try:
        return _timed(start, trial.seconds)
    except Exception as error:  # Its errors share no other base.
        raise CommandError(str(error)) from None
