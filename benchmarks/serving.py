"""Times callers that share the machine: threads that serve small MiniLM requests, and processes that train at once.

Serving has a thread for each core. It is set against one thread on one core, and against ONNX Runtime with as many
callers, whose better setting counts. Two training processes each take all the cores, as by default they do.
Needs: torch, transformers, onnx, onnxruntime. Linux only.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import contenders
import stock
from lanes import race
from stock_models import STOCK
from workloads import WORKLOADS

CORES = contenders.THREADS
SCALING_GOAL, SHARING_GOAL = 0.85 * CORES, 0.85
TURN_SECONDS, TOLERANCE = 1.5, 1e-4
TRAINED = "mlp-train", "cnn-train", "lstm-train"


def corundum(folder: Path, alone: bool = False) -> stock.Runner:
    if alone:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return stock.corundum_onnx(STOCK["minilm-query"], folder)


def onnx_runtime(folder: Path, threads: int) -> stock.Runner:
    stock.THREADS = threads
    return stock.onnx_runtime(STOCK["minilm-query"], folder)


def enter(make: Callable[[], stock.Runner], callers: int, folder: Path) -> tuple[None, Callable[[], Any]]:
    """A turn gives the requests a second, and their 99th percentile. Each answer must be that of a lone call."""
    stock.quietly()
    run, requests = make(), stock.requests(folder, "usual")
    expected = [run(*request) for request in requests * 2][len(requests) :]

    def call(end: float, first: int) -> list[float]:
        latencies, numbers = [], cycle(np.roll(range(len(requests)), 7 * first))
        while (start := time.perf_counter()) < end:
            result = run(*requests[number := next(numbers)])
            latencies.append(time.perf_counter() - start)
            if abs(result - expected[number]).max() > TOLERANCE:
                raise RuntimeError("A concurrent call has given a wrong answer.")
        return latencies

    def turn() -> tuple[float, float]:
        with ThreadPoolExecutor(callers) as threads:
            start = time.perf_counter()
            latencies = np.concatenate(list(threads.map(partial(call, start + TURN_SECONDS), range(callers))))
        return len(latencies) / (time.perf_counter() - start), float(np.percentile(latencies, 99))

    return None, turn


def serve(rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as name:
        stock.prepare(STOCK["minilm-query"], folder := Path(name))
        makers = {
            "corundum, one core": (partial(corundum, folder, True), 1),
            "corundum": (partial(corundum, folder), CORES),
        }
        makers |= {f"onnxruntime, {n} within a call": (partial(onnx_runtime, folder, n), CORES) for n in (1, CORES)}
        lanes = race({name: partial(enter, *maker, folder) for name, maker in makers.items()}, rounds)
    figures = {name: np.median(lane.times, 0) for name, lane in lanes.items()}
    for name, (rate, tail) in figures.items():
        print(f"  {name:30}{rate:8.0f} requests/s, 99% within {tail * 1e3:6.2f} ms")
    (alone, _), (rate, tail), *peers = figures.values()
    their_rate, their_tail = max(peers, key=lambda figure: figure[0])
    print(f"{CORES} callers serve {rate / alone:.2f} times as many as one on one core; the goal is {SCALING_GOAL:.1f}")
    print(
        f"over ONNX Runtime: {rate / their_rate:.2f} times the rate, and {tail / their_tail:.2f} of the 99th percentile"
    )
    return bool(rate >= max(SCALING_GOAL * alone, their_rate) and tail <= their_tail)


def train(name: str, pipe: Any) -> None:
    """Each order is a time to stop at, and is answered with the steps a second."""
    import corundum as cr

    work = WORKLOADS[name]
    model, batch = work.build(cr.nn), list(map(cr.asarray, work.batches()[0]))
    step = cr.compile(partial(contenders.train_step, cr, model, contenders.make_optimizer(cr, work, model)))
    pipe.send([step(*batch).item() for _ in range(3)])
    while end := pipe.recv():
        start, steps = time.monotonic(), 0
        while time.monotonic() < end:
            step(*batch).item()
            steps += 1
        pipe.send(steps / (time.monotonic() - start))


def share(name: str, rounds: int) -> bool:
    spawn, pipes = multiprocessing.get_context("spawn"), []
    for _ in range(2):
        ours, theirs = spawn.Pipe()
        spawn.Process(target=train, args=(name, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
        ours.recv()

    def throughput(count: int) -> float:
        for pipe in pipes[:count]:
            pipe.send(time.monotonic() + TURN_SECONDS)
        return float(sum(pipe.recv() for pipe in pipes[:count]))

    kept = median(throughput(2) / throughput(1) for _ in range(rounds))
    for pipe in pipes:
        pipe.send(None)
    print(f"{name}: two processes keep {kept:.0%} of the throughput of one; the goal is {SHARING_GOAL:.0%}")
    return kept >= SHARING_GOAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    stock.quietly()
    return not all([serve(rounds), *(share(name, rounds) for name in TRAINED)])


if __name__ == "__main__":
    sys.exit(main())
