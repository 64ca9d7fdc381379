"""Times predictions of MXNet graphs in corundum and in MXNet 1.9.1, which needs a Python of its own (3.9, NumPy 1.23).

    python benchmarks/mxnet_graphs.py --python OTHER/bin/python model-symbol.json:1,3,224,224 ...

Both run the same code, each in its own process, and take turns. The time is from a NumPy image to NumPy outputs. The
weights are those beside the graph, or else seeded. The outputs must agree.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np

GOAL = 1.5
TURN_SECONDS = 0.3
SETTLE_SECONDS = 0.05  # For the other contender's threads to stop spinning.


def bound(mx, graph: Path, shape: tuple[int, ...]):
    executor = mx.sym.load(str(graph)).simple_bind(mx.cpu(), grad_req="null", data=shape)
    files = sorted(graph.parent.glob(graph.name.replace("symbol.json", "*.params")))
    stored = {name[4:]: array for name, array in mx.nd.load(str(files[-1])).items()} if files else {}
    generator = np.random.RandomState(0)
    for name, array in sorted({**executor.arg_dict, **executor.aux_dict}.items()):
        noise = generator.uniform(-1, 1, array.shape).astype(np.float32)
        if name in stored:
            array[:] = stored[name]
        elif noise.ndim == 1:
            array[:] = 0.1 * noise + name.endswith(("gamma", "var"))
        else:
            array[:] = noise * (3 / np.prod(noise.shape[1:])) ** 0.5
    return executor


def serve(module: str, graph: Path, shape: tuple[int, ...]) -> None:
    """Print a summary of the outputs, then a median time for each line of input."""
    executor = bound(import_module(module), graph, shape)
    image = np.random.RandomState(1).uniform(0, 1, shape).astype(np.float32)

    def predict() -> list[np.ndarray]:
        return [out.asnumpy() for out in executor.forward(is_train=False, data=image)]

    # A detector's rows come in an order that near-equal scores make arbitrary.
    print(json.dumps([np.sort(out, axis=None)[-10:].tolist() for out in predict()]), flush=True)
    for _ in sys.stdin:
        times, end = [], time.perf_counter() + TURN_SECONDS
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            predict()
            times.append(time.perf_counter() - start)
        print(median(times), flush=True)


def race(model: str, other_python: str, rounds: int) -> list[float]:
    """The median times of corundum and of MXNet."""
    workers = [
        subprocess.Popen(
            [python, __file__, "--serve", module, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        for python, module in ((sys.executable, "corundum.mxnet"), (other_python, "mxnet"))
    ]
    try:
        for ours, theirs in zip(*(json.loads(worker.stdout.readline()) for worker in workers)):  # noqa: B905 - 3.9.
            np.testing.assert_allclose(ours, theirs, rtol=2e-3)
        times = [[], []]
        for _ in range(rounds):
            for number, worker in enumerate(workers):
                time.sleep(SETTLE_SECONDS)
                print(file=worker.stdin, flush=True)
                times[number].append(float(worker.stdout.readline()))
        return [median(each) for each in times]
    finally:
        for worker in workers:
            worker.communicate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="GRAPH:SHAPE", help="a -symbol.json and the shape of its `data`")
    parser.add_argument("--python", help="the Python that has MXNet")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        graph, _, shape = options.models[0].rpartition(":")
        serve(options.serve, Path(graph), tuple(map(int, shape.split(","))))
        return 0
    if not options.python:
        parser.error("--python is needed")
    ratios = []
    for model in options.models:
        ours, theirs = race(model, options.python, options.rounds)
        ratios.append(theirs / ours)
        print(f"{Path(model).name:60} corundum {ours * 1e3:8.2f} ms  MXNet {theirs * 1e3:8.2f} ms  {ratios[-1]:5.2f}x")
    return int(min(ratios) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
