"""Whether memory stays flat over very many training steps, over many shapes, and while threads serve requests.

Each leg runs in a process of its own, and prints its resident memory in MiB at the end of every lap. The first laps
fill the caches, which have bounds. From the middle lap on, memory may rise by `ALLOWED_MIB`. Needs: Linux.
"""

import argparse
import gc
import mmap
import random
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import corundum as cr
from corundum import nn, optim
from corundum.backends.cpu.runtime.memory import trim
from corundum.nn import functional as F

ALLOWED_MIB = 2
CLASSES, WORDS = 10, 50
CROWDS = (6, 8), (1, 2), (2, 2), (4, 1), (3, 4)
"""Callers, and the threads of the pool."""
Shape = tuple[int, int, int]
"""A batch, an image's side and a sequence's length."""


class Captioned(nn.Module):
    """Classifies an image together with a sequence of words."""

    def __init__(self) -> None:
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
        )
        self.words, self.recurrence = nn.Embedding(WORDS, 16), nn.LSTM(16, 16, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(32, CLASSES))

    def forward(self, images: cr.Tensor, words: cr.Tensor) -> cr.Tensor:
        read, _ = self.recurrence(self.words(words))
        return self.head(cr.concat([self.images(images).flatten(1), read[:, -1]], axis=1))


def trainer(compiled: bool) -> Callable[[Shape], None]:
    """A function that trains a new model for one step on new data."""
    model, generator = Captioned(), np.random.default_rng(0)
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.99999)  # No two steps have the same rate.

    def step(images: cr.Tensor, words: cr.Tensor, labels: cr.Tensor) -> cr.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images, words), labels)
        loss.backward()
        optimizer.step()
        return loss

    run = cr.compile(step) if compiled else step

    def train(shape: Shape) -> None:
        batch, side, length = shape
        images = generator.random((batch, 3, side, side), np.float32)
        words, labels = generator.integers(WORDS, size=(batch, length)), generator.integers(CLASSES, size=batch)
        if not np.isfinite(run(*map(cr.asarray, (images, words, labels))).item()):
            sys.exit(f"The loss is not finite for {shape}.")
        schedule.step()

    return train


def laps(leg: str, options: argparse.Namespace) -> Iterator[list[Shape]]:
    """The shape of each step. `steps` has one, `shapes` the same many in every lap, and `new-shapes` none twice."""
    shapes = list(product(range(2, 34), range(8, 40), range(3, 35)))
    random.Random(0).shuffle(shapes)
    for lap in range(options.laps):
        if leg == "steps":
            yield [(8, 8, 5)] * (options.steps // options.laps // (1 if options.mode == "compiled" else 20))
        else:
            yield shapes[lap * options.shapes if leg == "new-shapes" else 0 :][: options.shapes]


def resident_mib() -> float:
    gc.collect()
    trim()  # Between eager steps glibc holds 5 to 20 MiB of freed memory, whose swings would hide a leak.
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def soak(leg: str, options: argparse.Namespace) -> bool:
    warnings.simplefilter("ignore", cr.RetraceWarning)
    readings, steps = [], 0
    print(f"{options.mode} {leg}:", end="")
    for done in serving_laps(options) if leg == "serving" else training_laps(leg, options):
        steps += done
        readings.append(resident_mib())
        print(f" {readings[-1]:.1f}", end="", flush=True)
    rise = readings[-1] - readings[(len(readings) - 1) // 2]
    print(f" MiB in {steps:,} steps, {rise:+.1f} from the middle: {'flat' if rise <= ALLOWED_MIB else 'GROWS'}")
    return rise <= ALLOWED_MIB


def serving_laps(options: argparse.Namespace) -> Iterator[int]:
    """The answers of each lap. Whoever calls meanwhile, each must have the bits of a lone call."""
    model, generator = Captioned().eval().requires_grad_(False), np.random.default_rng(0)
    requests = [
        (generator.random((batch, 3, side, side), np.float32), generator.integers(WORDS, size=(batch, length)))
        for batch, side, length in generator.integers((1, 8, 1), (34, 40, 35), (options.shapes, 3))
    ]
    predict = cr.compile(model) if options.mode == "compiled" else lambda *arrays: model(*map(cr.asarray, arrays))
    answers = [predict(*request).numpy().tobytes() for request in requests * 2][len(requests) :]

    def call(end: float, seed: int) -> int:
        choices, done = random.Random(seed), 0
        while time.monotonic() < end:
            if predict(*requests[number := choices.randrange(len(requests))]).numpy().tobytes() != answers[number]:
                sys.exit(f"The answer to request {number} is wrong.")
            done += 1
        return done

    for lap in range(options.laps):
        done, seconds = 0, options.seconds / options.laps / len(CROWDS)
        for callers, workers in CROWDS:
            cr.set_num_threads(workers)
            with ThreadPoolExecutor(callers) as threads:
                seeds = range(lap * callers, (lap + 1) * callers)
                done += sum(threads.map(partial(call, time.monotonic() + seconds), seeds))
        yield done


def training_laps(leg: str, options: argparse.Namespace) -> Iterator[int]:
    train = trainer(options.mode == "compiled")
    for shapes in laps(leg, options):
        for shape in shapes:
            train(shape)
        yield len(shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leg", choices=["steps", "shapes", "new-shapes", "serving"], help="by default, the first two")
    parser.add_argument("--mode", choices=["compiled", "eager"], help="by default, both")
    parser.add_argument("--steps", type=int, default=100_000, help="in all; eagerly, a twentieth of them")
    parser.add_argument("--shapes", type=int, default=200, help="in a lap")
    parser.add_argument("--seconds", type=float, default=600, help="of serving")
    parser.add_argument("--laps", type=int, default=10)
    options = parser.parse_args()
    if options.leg and options.mode:
        sys.exit(not soak(options.leg, options))
    legs = [options.leg] if options.leg else ["steps", "shapes"]
    modes = [options.mode] if options.mode else ["compiled", "eager"]
    commands = [[sys.executable, *sys.argv, "--leg", leg, "--mode", mode] for leg, mode in product(legs, modes)]
    sys.exit(max(subprocess.run(command).returncode != 0 for command in commands))


if __name__ == "__main__":
    main()
