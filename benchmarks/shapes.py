"""A six-layer encoder over random batch sizes and lengths, in inference and in training, after warming their ranges.

A shape never seen before may cost 1 ms more than the same call again, and must compile nothing. The symbolic program
may take 1.1 times as long as one that is specialised to the shape; the two take turns. From the first fifth of the
shapes to the last, resident memory may grow by a twentieth. Linux only (memory is read from /proc).
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import corundum as cr
from corundum import nn
from soak import resident_mib

BATCHES, LENGTHS = range(1, 9), range(9, 129)
VOCABULARY, WIDTH, CLASSES = 8000, 384, 10
NEW_SHAPE_GOAL_MS, SPECIALISED_GOAL, MEMORY_GOAL = 1.0, 1.1, 1.05
AXES = {"ids": {0: "batch", 1: "length"}, "labels": {0: "batch"}}

Batch = tuple[cr.Tensor, cr.Tensor]


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(512, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, activation="gelu", batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 6), nn.Linear(WIDTH, CLASSES)

    def forward(self, ids: cr.Tensor) -> cr.Tensor:
        x = self.tokens(ids) + self.positions(cr.arange(ids.shape[1]))
        return self.head(self.layers(x, src_key_padding_mask=ids == 0).mean(1))


def make_step(training: bool) -> Callable[[cr.Tensor, cr.Tensor], cr.Tensor]:
    model = Encoder().train(training)
    optimizer = cr.optim.AdamW(model.parameters(), 1e-5)

    def train(ids: cr.Tensor, labels: cr.Tensor) -> cr.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(ids), labels)
        loss.backward()
        optimizer.step()
        return loss

    @cr.no_grad()
    def infer(ids: cr.Tensor, labels: cr.Tensor) -> cr.Tensor:
        return model(ids)

    return train if training else infer


def draw(generator: np.random.Generator, batch: int, length: int) -> Batch:
    ids = generator.integers(1, VOCABULARY, (batch, length))
    ids[1:] *= np.arange(length) < generator.integers(length // 2, length + 1, (batch - 1, 1))
    return cr.asarray(ids), cr.asarray(generator.integers(0, CLASSES, batch))


def milliseconds(step: Callable[..., cr.Tensor], batch: Batch) -> float:
    start = time.perf_counter()
    step(*batch)
    return (time.perf_counter() - start) * 1e3


def slowdown(step: Callable[..., cr.Tensor], specialised: Callable[..., cr.Tensor], batch: Batch, rounds: int) -> float:
    specialised(*batch)
    return median(milliseconds(step, batch) / milliseconds(specialised, batch) for _ in range(rounds))


def measure(training: bool, options: argparse.Namespace) -> bool:
    generator, function = np.random.default_rng(0), make_step(training)
    kernels = partial(Path(os.environ["CORUNDUM_CACHE_DIR"]).rglob, "*.kernel")
    shapes = generator.permutation([(b, n) for b in BATCHES for n in LENGTHS])[: options.shapes].tolist()
    step, start = cr.compile(function, dynamic_axes=AXES), time.perf_counter()
    step(*draw(generator, max(BATCHES), max(LENGTHS)))  # It makes the optimizer's state, and the gradients.
    step.warm({"batch": BATCHES, "length": LENGTHS}, *draw(generator, 2, 16))
    warming, before = time.perf_counter() - start, (len(step.retraces), len(list(kernels())))

    calls, memory = [], []
    for shape in shapes:
        batch = draw(generator, *shape)
        calls.append((milliseconds(step, batch), milliseconds(step, batch)))
        if len(calls) in (len(shapes) // 5, len(shapes)):
            memory.append(resident_mib())
    traces, compiled = len(step.retraces) - before[0], len(list(kernels())) - before[1]
    extra = median(new - seen for new, seen in calls)

    specialised = cr.compile(function, dynamic_axes={})
    ratios = [slowdown(step, specialised, draw(generator, *shape), options.rounds) for shape in shapes[: options.peers]]
    ratio = geometric_mean(ratios)
    print(f"{'training' if training else 'inference'}: warmed in {warming:.0f} s")
    print(f"  {len(shapes)} new shapes: {traces} traces, {compiled} kernels compiled")
    print(f"  a call takes {median(seen for _, seen in calls):.1f} ms, and {extra:+.2f} ms at a new shape")
    print(f"  {ratio:.3f} times a specialised program's time ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"  {memory[0]:.0f} MiB resident after a fifth of the shapes, {memory[-1]:.0f} MiB after all", flush=True)
    flat = memory[-1] <= MEMORY_GOAL * memory[0]
    return not (traces or compiled) and extra < NEW_SHAPE_GOAL_MS and ratio <= SPECIALISED_GOAL and flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["inference", "training"])
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--peers", type=int, default=12, help="at how many of the shapes to race a specialised program")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CORUNDUM_CACHE_DIR"] = folder
        modes = [mode for mode in ("inference", "training") if options.only in (None, mode)]
        return not all([measure(mode == "training", options) for mode in modes])  # noqa: C419  Both are to run.


if __name__ == "__main__":
    sys.exit(main())
