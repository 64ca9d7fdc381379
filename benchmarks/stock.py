"""Races corundum on published PyTorch models, unchanged: as a back end of `torch.compile`, imported, and from ONNX.

A stream of requests, of varying shapes where the model has them, goes through every contender. float32 races float32,
and int8 races int8. One whose results stray from PyTorch's is disqualified.
 "Unseen" is a first pass over new requests, relative to the second pass
over the same ones. The first pass begins with empty caches of kernels, and corundum's must take under half of
Inductor's time. "Warm" is that pass in a second process.
Needs: torch, transformers, pillow, scikit-learn, onnx, onnxruntime, openvino, nncf, and no torchvision. Linux only.
"""

import argparse
import logging
import os
import pickle
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from math import inf, nan
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from contenders import THREADS
from lanes import Lane, race, speedup, turn
from stock_models import STOCK, Request, Stock

Runner = Callable[..., np.ndarray]
LEARNING_RATE = 2e-5
OUTPUT_TOLERANCE = 1e-3  # of the results' norm
LOSS_TOLERANCE = 0.1  # of what training gained between the first two passes
UNSEEN_GOAL, COLD_GOAL, WARM_GOAL_SECONDS = 1.5, 0.5, 2.0
INT8_ALLOWANCE = 1.25  # times the error of the most accurate int8 peer
WAYS = ("backend", "import", "onnx", "int8")


def network(stock: Stock) -> Any:
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    return stock.build().train(stock.trains)


def requests(folder: Path, name: str) -> list[Request]:
    return pickle.loads((folder / f"{name}.pickle").read_bytes())  # noqa: S301  `prepare` wrote it.


def prepare(stock: Stock, folder: Path) -> None:
    """Write the requests and, for inference, an ONNX file in which the axes that vary are symbolic."""
    import torch

    for seed, name in enumerate(("usual", "unseen", "calibration")):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stock.requests(seed)))
    if not stock.trains:
        first, *others = requests(folder, "usual")
        varying = {axis for other in others for axis, size in enumerate(other[0].shape) if size != first[0].shape[axis]}
        names = [f"input{i}" for i in range(len(first))]
        axes = {name: {axis: f"axis{axis}" for axis in varying} for name in names}
        example = tuple(torch.from_numpy(x.copy()) for x in first)
        if len(example) > 1:
            example[1][:, -1] = 0  # A trace that sees no padding would drop the mask.
        torch.onnx.export(
            network(stock), example, folder / "model.onnx", input_names=names, dynamic_axes=axes, dynamo=False
        )


def step(lib: Any, forward: Any, optimizer: Any, *inputs: Any) -> Any:
    if optimizer is None:
        with lib.no_grad():
            return forward(*inputs)
    optimizer.zero_grad()
    loss = lib.nn.functional.cross_entropy(forward(*inputs), lib.arange(inputs[0].shape[0]) % 10)
    loss.backward()
    optimizer.step()
    return loss.detach()


def pytorch(stock: Stock, _: Path, backend: str | None = None) -> Runner:
    """With a fused optimizer. Compiled inference has frozen weights, and Inductor has channels last."""
    import torch

    forward = model = network(stock)
    if backend == "inductor":
        model.to(memory_format=torch.channels_last)
    if backend:
        forward = torch.compile(model, backend=backend, options={"freezing": stock.frozen and not stock.trains})
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True) if stock.trains else None
    return lambda *inputs: step(torch, forward, optimizer, *map(torch.from_numpy, inputs)).numpy()


def compiled(stock: Stock, model: Any) -> Runner:
    import corundum as cr

    optimizer = cr.optim.AdamW(model.parameters(), LEARNING_RATE) if stock.trains else None
    run = cr.compile(partial(step, cr, model, optimizer))
    return lambda *inputs: np.array(run(*map(cr.asarray, inputs)))


def corundum_import(stock: Stock, folder: Path) -> Runner:
    import torch

    import corundum as cr

    return compiled(stock, cr.from_torch(network(stock), tuple(map(torch.from_numpy, requests(folder, "usual")[0]))))


def corundum_onnx(stock: Stock, folder: Path, int8: bool = False) -> Runner:
    import corundum as cr

    model = cr.onnx.load(folder / "model.onnx")
    return compiled(stock, cr.quantize(model, "int8", requests(folder, "calibration")) if int8 else model)


def feeds(inputs: Request) -> dict[str, np.ndarray]:
    return {f"input{i}": x for i, x in enumerate(inputs)}


def onnx_runtime(_: Stock, folder: Path, int8: bool = False) -> Runner:
    """As its guide advises: dynamic quantisation for transformers, and static for convolutions."""
    import onnxruntime

    path = folder / "model.onnx"
    if int8:
        from onnxruntime import quantization

        samples, options = requests(folder, "calibration"), {"per_channel": True, "reduce_range": True}
        if samples[0][0].ndim == 2:
            quantization.quantize_dynamic(path, path := folder / "int8.onnx", **options)
        else:
            reader = SimpleNamespace(get_next=partial(next, map(feeds, samples), None))
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                path, path := folder / "int8.onnx", reader, activation_type=unsigned, **options
            )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, settings)
    return lambda *inputs: session.run(None, feeds(inputs))[0]


def open_vino(_: Stock, folder: Path, int8: bool = False) -> Runner:
    import openvino

    model = openvino.Core().read_model(folder / "model.onnx")
    if int8:
        import nncf

        samples = requests(folder, "calibration")
        kind = nncf.ModelType.TRANSFORMER if samples[0][0].ndim == 2 else None
        model = nncf.quantize(model, nncf.Dataset(samples, feeds), model_type=kind, subset_size=len(samples))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    run = openvino.Core().compile_model(model, "CPU", settings)
    return lambda *inputs: run(feeds(inputs))[0]


CONTENDERS = {
    "torch": pytorch,
    "torch-compile": partial(pytorch, backend="inductor"),
    "onnxruntime": onnx_runtime,
    "openvino": open_vino,
    "corundum-backend": partial(pytorch, backend="corundum"),
    "corundum-import": corundum_import,
    "corundum-onnx": corundum_onnx,
    "onnxruntime-int8": partial(onnx_runtime, int8=True),
    "openvino-int8": partial(open_vino, int8=True),
    "corundum-int8": partial(corundum_onnx, int8=True),
}


class Report(NamedTuple):
    first_pass: float
    unseen: float
    results: np.ndarray


def timed_pass(run: Runner, stream: list[Request]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    results = [run(*request) for request in stream]
    return time.perf_counter() - start, np.concatenate([result.ravel() for result in results])


def quietly() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}  # CI: no telemetry


def prepare_process(name: str, folder: Path) -> None:
    quietly()
    os.environ |= {cache: str(folder / name) for cache in ("CORUNDUM_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}


def enter(name: str, stock: Stock, folder: Path) -> tuple[Report, Callable[[], float]]:
    prepare_process(name, folder)
    usual, unseen = requests(folder, "usual"), requests(folder, "unseen")
    with redirect_stdout(None):
        run = CONTENDERS[name](stock, folder)
        times, results = zip(*(timed_pass(run, stream) for stream in (usual, usual, unseen, unseen)), strict=True)
    report = Report(times[0], times[2] / times[3], np.stack(results[:3]) if stock.trains else np.hstack(results[::2]))
    return report, lambda: turn(lambda _: timed_pass(run, usual)[0]) / len(usual)


def start_again(name: str, stock: Stock, folder: Path) -> float:
    """The time of the first pass, with the caches that `enter` has left."""
    prepare_process(name, folder)
    with redirect_stdout(None):
        return timed_pass(CONTENDERS[name](stock, folder), requests(folder, "usual"))[0]


def is_int8(name: str) -> bool:
    return name.endswith("int8")


def judge(stock: Stock, lanes: dict[str, Lane]) -> dict[str, float]:
    """Print the table; return the speed of each right corundum contender over the fastest right peer."""
    expected, right = lanes["torch"].report.results, {}
    scale = np.linalg.norm(expected[1] - expected[0] if stock.trains else expected)
    errors = {name: np.linalg.norm(lane.report.results - expected) / scale for name, lane in lanes.items()}
    int8_peers = {name: inf for name in lanes if is_int8(name) and name not in stock.goals}
    limits = int8_peers | {"corundum-int8": INT8_ALLOWANCE * min(map(errors.get, int8_peers), default=0)}
    for name, lane in lanes.items():
        (first_pass, unseen, _), error = lane.report, errors[name]
        if error < limits.get(name, LOSS_TOLERANCE if stock.trains else OUTPUT_TOLERANCE):
            right[name] = lane
        print(
            f"  {name:18}{median(lane.times) * 1e3:9.2f} ms  first pass {first_pass:6.2f} s  unseen {unseen:5.2f}x"
            f"  peak {lane.peak_mb:5.0f} MB  error {error:.1e}{'' if name in right else '  WRONG'}"
        )
    peers = {name: lane for name, lane in right.items() if name not in stock.goals}
    return {
        name: speedup(lane, [each for peer, each in peers.items() if is_int8(peer) == is_int8(name)])
        for name, lane in right.items()
        if name in stock.goals
    }


def peers_of(stock: Stock, ours: list[str]) -> list[str]:
    """PyTorch always runs, as its results are the reference."""
    runtimes = [] if stock.trains or not stock.frozen else ["onnxruntime", "openvino"]
    floats = [] if all(map(is_int8, ours)) else ["torch-compile", *runtimes]
    return ["torch", *floats, *(f"{name}-int8" for name in runtimes if any(map(is_int8, ours)))]


def main(models: dict[str, Stock]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(models)}")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--skip", nargs="+", default=[], metavar="PEER", help="leave out, for a quick look")
    parser.add_argument("--unfrozen", action="store_true", help="race the back end and PyTorch without freezing")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    quietly()
    summary, missed = [], bool(args.skip)
    for name in args.names or models:
        stock, ways = replace(models[name], frozen=not args.unfrozen), ["backend"] if args.unfrozen else args.ways
        if not (ours := [way for way in stock.goals if way.removeprefix("corundum-") in ways]):
            continue
        peers = peers_of(stock, ours)
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            prepare(stock, Path(folder))
            entries = {x: partial(enter, x, stock, Path(folder)) for x in peers + ours if x not in args.skip}
            lanes = race(entries, args.rounds)
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
                floats = (x for x in ours if x in lanes and not is_int8(x))
                warm = {x: fresh.submit(start_again, x, stock, Path(folder)).result() for x in floats}
        ratios = judge(stock, lanes)
        inductor = lanes["torch-compile"].report.first_pass if "torch-compile" in lanes else nan
        for way, seconds in warm.items():
            share = lanes[way].report.first_pass / inductor
            missed |= (slow := share > COLD_GOAL or seconds > WARM_GOAL_SECONDS)
            print(f"  {way:18} first pass {share:.2f} of Inductor's, and {seconds:.2f} s warm{'  SLOW' * slow}")
        for way in ours:
            stalls = way in ratios and lanes[way].report.unseen > UNSEEN_GOAL
            missed |= stalls or ratios.get(way, 0) < stock.goals[way]
            summary.append(f"{name} {way[9:]} {ratios.get(way, 0):.2f}x (goal {stock.goals[way]}){' STALLS' * stalls}")
    if args.skip:
        print("peers were left out: these ratios do not count")
    print("over the fastest peer:", ", ".join(summary))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(STOCK))
