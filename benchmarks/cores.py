"""Times workloads on more and more threads beside PyTorch, and prints a model of their ceiling on larger machines.

The model is no measurement. It takes the plan for that many threads, times each of its kernels on one, and deals the
chunks of each stage out evenly, with free barriers and unlimited bandwidth. Its last column charges for each barrier.
Needs: torch, unless --model-only. Linux only.
"""

import argparse
import heapq
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import contenders
import corundum as cr
from lanes import race
from race import enter
from workloads import WORKLOADS, Workload

CORES = 16, 64, 128
GOALS = {"resnet18-train": 45, "transformer-train": 45, "resnet50-infer": 35}  # at 64 cores
BARRIER_SECONDS = 3e-6

Stage = list[tuple[str, int, float]]
"""The name, the chunks and the seconds of each launch between two barriers."""


def on_threads(name: str, threads: int, work: Workload, folder: Path) -> contenders.Runner:
    contenders.THREADS = threads
    cr.set_num_threads(threads)
    return contenders.corundum(work, folder) if name == "corundum" else contenders.pytorch(work, folder, tuned=True)


def measure(work: Workload, rounds: int) -> None:
    counts = sorted({*(1 << power for power in range(contenders.THREADS.bit_length())), contenders.THREADS})
    print(f"  {'threads':>7}{'corundum, ms':>14}{'gain':>7}{'PyTorch, ms':>14}{'gain':>7}")
    with tempfile.TemporaryDirectory() as folder:
        contenders.prepare(work, Path(folder))
        alone: list[float] = []
        for count in counts:
            entries = {
                x: partial(enter, partial(on_threads, x, count), work, Path(folder)) for x in ("corundum", "torch")
            }
            times = [median(lane.times) for lane in race(entries, rounds).values()]
            alone = alone or times
            print(
                f"  {count:7}" + "".join(f"{t * 1e3:14.2f}{one / t:7.2f}" for one, t in zip(alone, times, strict=True))
            )


def stages(work: Workload, threads: int, runs: int) -> Iterator[Stage]:
    """Of the plan for so many threads, timed on one."""
    model, arguments = work.build(cr.nn).train(bool(work.optimizer)), list(map(cr.asarray, work.batches()[0]))
    if work.optimizer:
        step = partial(contenders.train_step, cr, model, contenders.make_optimizer(cr, work, model))
    else:
        step = partial(contenders.infer, cr, model)
    cr.set_num_threads(1)
    cr.compile(step)(*arguments)  # An optimizer's first step makes its state.
    cr.set_num_threads(threads)
    blueprint: Any = cr.compile(step).blueprint(*arguments)
    cr.set_num_threads(1)
    with redirect_stdout(None):
        profile = blueprint.profile(runs)
    stage: Stage = []
    for launch, kernel in zip((x for x in blueprint._plan.instructions if not x.control), profile, strict=True):
        if stage and not launch.alongside:
            yield stage
            stage = []
        rounds = launch.launch.rounds if launch.launch else 1
        yield from [[(launch.label, launch.chunks, kernel.seconds / rounds)]] * (rounds - 1)
        stage.append((f"{launch.label[:60]} {kernel[1]}", launch.chunks, kernel.seconds / rounds))
    yield stage


def span(stage: Stage, threads: int) -> float:
    """When its last chunk ends, if each goes to the first thread that is free."""
    ends = [0.0] * threads
    for _, chunks, seconds in stage:
        for _ in range(chunks):
            heapq.heapreplace(ends, ends[0] + seconds / chunks)
    return max(ends)


def ceilings(work: Workload, cores: list[int], runs: int, losses: int) -> dict[int, float]:
    alone, found = sum(seconds for stage in stages(work, 1, runs) for _, _, seconds in stage), {}
    for count in cores:
        plan = list(stages(work, count, runs))
        spans, barriers = [span(stage, count) for stage in plan], sum(sum(x[1] for x in stage) > 1 for stage in plan)
        found[count], charged = alone / sum(spans), alone / (sum(spans) + barriers * BARRIER_SECONDS)
        print(
            f"  model for {count:3} cores: at most {found[count]:5.1f} times one core's speed, "
            f"or {charged:5.1f} at {BARRIER_SECONDS * 1e6:.0f} µs for each of {barriers} barriers"
        )
        idle = Counter[str]()
        for stage, seconds in zip(plan, spans, strict=True):
            name, chunks, _ = max(stage, key=lambda launch: launch[2] / launch[1])
            idle[f"{name}, {chunks} chunks"] += (seconds - np.sum([x[2] for x in stage]) / count) / sum(spans)
        for name, share in idle.most_common(losses):
            print(f"    {share:6.1%} idle in {name}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(GOALS)}")
    parser.add_argument("--model-only", action="store_true")
    parser.add_argument("--cores", type=int, nargs="+", default=CORES, help="those to model")
    parser.add_argument("--losses", type=int, default=0, help="list so many kernels that leave threads idle")
    parser.add_argument("--rounds", type=int, default=5)
    args, missed = parser.parse_args(), False
    for name in args.names or GOALS:
        print(name, flush=True)
        if not args.model_only:
            measure(WORKLOADS[name], args.rounds)
        found = ceilings(WORKLOADS[name], args.cores, args.rounds, args.losses)
        if name in GOALS and 64 in found:
            missed |= found[64] < GOALS[name]
            print(f"  the model's goal for 64 cores is {GOALS[name]}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
