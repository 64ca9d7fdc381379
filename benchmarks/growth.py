"""How a compiled step's cost grows with its input, depth and shapes, and with other processes that want its cores.

Ten times the batch, image area or sequence length may cost twelve times the time and memory. Attention's arithmetic is
quadratic in the length, so its time may grow a fifth more than its FLOPs do. Memory is the blueprint's arena, which
holds all that lies between the inputs and the results. Beside busy processes, a step may take three times as long.

Planning a training step of 1,000 dense layers with Adam, tracing included, may take 15 s, and twelve times as long as
100 layers do. Serving 200 sequence lengths may add less resident memory than one more copy of the model's weights.

What is compared takes turns, round after round, so that a noisy machine slows both alike. Needs 4 GB of memory.
"""

import argparse
import gc
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from statistics import median

import corundum as cr
from contenders import infer, make_optimizer, train_step
from soak import resident_mib
from workloads import WORKLOADS, Workload, cnn

GROWTH_GOAL = 1.2  # of linear growth
CROWDING_GOAL = 3
PLANNING_GOAL_SECONDS = 15
LENGTHS = 200
TURN_SECONDS = 0.5  # many of the scheduler's time slices


class Step:
    """A workload, compiled and warm."""

    def __init__(self, work: Workload) -> None:
        model = work.build(cr.nn).train(bool(work.optimizer))
        if work.optimizer:
            self.run = cr.compile(partial(train_step, cr, model, make_optimizer(cr, work, model)))
        else:
            self.run = cr.compile(partial(infer, cr, model))
        self.batch = work.batches()[0]
        self.run(*self.batch)
        self.blueprint = self.run.blueprint()

    def seconds(self) -> float:
        """The mean of one turn: a median would leave out the steps that waited for a core."""
        start, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
            self.run(*self.batch)
            steps += 1
        return elapsed / steps


def tenfold(work: Workload) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each way in which the model's input can be ten times as large."""
    batch, *rest = work.shape
    yield "batch", (10 * batch, *rest)
    if work.vocabulary:
        yield "length", (batch, 10 * rest[0])
    elif len(rest) == 3 and work.build is not cnn:  # Its dense layer fits one size of image.
        yield "area", (batch, rest[0], 2 * rest[1], 5 * rest[2])


def growth(work: Workload, rounds: int) -> Iterator[tuple[str, bool]]:
    small = Step(work)
    for axis, shape in tenfold(work):
        large = Step(replace(work, shape=shape))
        slower = median(large.seconds() / small.seconds() for _ in range(rounds))
        heavier = large.blueprint.arena_bytes / small.blueprint.arena_bytes
        harder = large.blueprint.flops / small.blueprint.flops
        line = f"10x {axis:7} time {slower:5.1f}x  memory {heavier:5.1f}x  FLOPs {harder:5.1f}x"
        yield line, slower <= GROWTH_GOAL * max(10, harder) and heavier <= GROWTH_GOAL * 10


@contextmanager
def busy(processes: int) -> Iterator[None]:
    """Processes that spin, on this one's cores and at its priority. They stop by themselves if this one dies."""
    spin = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(100_000))"
    with ExitStack() as stack:
        for _ in range(processes):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def crowding(work: Workload, rounds: int) -> Iterator[tuple[str, bool]]:
    step = Step(work)

    def slowdown(processes: int) -> float:
        alone = step.seconds()
        with busy(processes):
            return step.seconds() / alone

    for processes in (1, 2):
        slower = median(slowdown(processes) for _ in range(rounds))
        yield f"{processes} busy      time {slower:5.1f}x", slower <= CROWDING_GOAL


def planning_seconds(layers: int) -> float:
    model = cr.nn.Sequential(*(part for _ in range(layers) for part in (cr.nn.Linear(32, 32), cr.nn.ReLU())))
    step = cr.compile(partial(train_step, cr, model, cr.optim.Adam(model.parameters())))
    gc.collect()  # The last round's graphs are not this one's to free.
    start = time.perf_counter()
    step.blueprint(cr.ones((8, 32)), cr.zeros((8,), dtype=cr.int64))
    return time.perf_counter() - start


def planning(rounds: int) -> Iterator[tuple[str, bool]]:
    planning_seconds(2)  # Loads the compiler.
    times = [(planning_seconds(100), planning_seconds(1000)) for _ in range(rounds)]
    small, large = map(median, zip(*times, strict=True))
    line = f"100 layers {small:.2f} s  1,000 layers {large:.2f} s  time {large / small:5.1f}x"
    yield line, large <= min(PLANNING_GOAL_SECONDS, GROWTH_GOAL * 10 * small)


def lengths(_: int) -> Iterator[tuple[str, bool]]:
    """A six-layer encoder in inference. It stops early if it would outgrow the 4 GB."""
    model = cr.nn.TransformerEncoder(cr.nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True), 6).eval()
    weights = sum(parameter.size * parameter.dtype.itemsize for parameter in model.parameters()) / 2**20
    run, readings = cr.compile(partial(infer, cr, model)), []
    for length in range(8, 8 + LENGTHS):
        with warnings.catch_warnings(action="ignore", category=cr.RetraceWarning):
            run(cr.ones((1, length, 384)), None)
        readings.append(resident_mib())
        if readings[-1] > 3000:
            break
    line = (
        f"{weights:.0f} MiB of weights  1 length {readings[0]:.0f} MiB  {len(readings)} lengths {readings[-1]:.0f} MiB"
    )
    yield line, len(readings) == LENGTHS and readings[-1] - readings[0] < weights


def main() -> int:
    checks = {"growth": growth, "crowding": crowding}
    own_models = {"lengths": lengths, "planning": planning}  # First, while the process holds nothing else.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--only", choices=checks | own_models)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    runs = [] if args.names and not args.only else [(kind, kind, check) for kind, check in own_models.items()]
    runs += [
        (name, kind, partial(checks[kind], WORKLOADS[name])) for name in args.names or WORKLOADS for kind in checks
    ]
    missed = False
    for name, kind, check in runs:
        for line, met in check(args.rounds) if args.only in (None, kind) else ():
            print(f"{name:18} {line}{'' if met else '  MISSED'}", flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
