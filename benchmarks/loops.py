"""A user's own recurrent cells under `scan`, against the same cells under JAX's: one step of training, and compiling.

Run `python benchmarks/loops.py`. It needs JAX. Both sides run the same code, on the same numbers, in float32.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import corundum as cr

OURS = SimpleNamespace(scan=cr.scan, tanh=cr.tanh, sigmoid=cr.nn.functional.sigmoid, sqrt=cr.sqrt)
THEIRS = SimpleNamespace(scan=jax.lax.scan, tanh=jnp.tanh, sigmoid=jax.nn.sigmoid, sqrt=jnp.sqrt)
SIZES = [(100, 8, 32), (100, 32, 128), (50, 64, 512)]
"""The length, the batch and the width."""
RATE = 0.1


def split(x: Any, parts: int) -> list[Any]:
    width = x.shape[1] // parts
    return [x[:, part * width : (part + 1) * width] for part in range(parts)]


def lstm(xp: Any, p: dict[str, Any], state: Any, x: Any) -> Any:
    i, f, g, o = split(x @ p["w"] + state[0] @ p["u"] + p["b"], 4)
    c = xp.sigmoid(f) * state[1] + xp.sigmoid(i) * xp.tanh(g)
    h = xp.sigmoid(o) * xp.tanh(c)
    return (h, c), h


def gru(xp: Any, p: dict[str, Any], state: Any, x: Any) -> Any:
    (xr, xz, xn), (hr, hz, hn) = split(x @ p["w"] + p["b"], 3), split(state[0] @ p["u"], 3)
    z = xp.sigmoid(xz + hz)
    h = (1 - z) * xp.tanh(xn + xp.sigmoid(xr + hr) * hn) + z * state[0]
    return (h,), h


def normalized_rnn(xp: Any, p: dict[str, Any], state: Any, x: Any) -> Any:
    total = x @ p["w"] + state[0] @ p["u"]
    centred = total - total.mean(axis=1, keepdims=True)
    h = xp.tanh(centred / xp.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5) * 0.5 + p["b"])
    return (h,), h


CELLS = {"lstm": (lstm, 4, 2), "gru": (gru, 3, 1), "normalized-rnn": (normalized_rnn, 1, 1)}
"""Each with the number of its gates and of its states."""


def loss_of(xp: Any, cell: Any, parameters: Any, state: Any, xs: Any, targets: Any) -> Any:
    error = xp.scan(partial(cell, xp, parameters), state, xs)[1] - targets
    return (error * error).mean()


def problem(name: str, length: int, batch: int, width: int) -> tuple[Any, ...]:
    cell, gates, states = CELLS[name]
    generator = np.random.default_rng(0)

    def draw(*shape: int, scale: float = 1) -> np.ndarray:
        return (scale * generator.uniform(-1, 1, shape)).astype(np.float32)

    shapes = {"w": (width, gates * width), "u": (width, gates * width), "b": (gates * width,)}
    parameters = {key: draw(*shape, scale=width**-0.5) for key, shape in shapes.items()}
    return cell, parameters, (tuple(draw(batch, width) for _ in range(states)), *draw(2, length, batch, width))


def compiled(cell: Any, initial: dict[str, np.ndarray], data: Any) -> tuple[Any, dict[str, Any], Any]:
    parameters = {key: cr.nn.Parameter(cr.asarray(array)) for key, array in initial.items()}
    optimizer, data = cr.optim.SGD(parameters.values(), lr=RATE), jax.tree.map(cr.asarray, data)

    @cr.compile
    def step(*data: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_of(OURS, cell, parameters, *data)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, parameters, data


def ours(cell: Any, initial: dict[str, np.ndarray], data: Any) -> tuple[Callable[[], float], Callable[[], Any]]:
    """A step, which gives its loss, and a function that gives the parameters."""
    step, parameters, data = compiled(cell, initial, data)
    return lambda: step(*data).item(), lambda: {key: each.detach().numpy() for key, each in parameters.items()}


def theirs(cell: Any, initial: dict[str, np.ndarray], data: Any) -> tuple[Callable[[], float], Callable[[], Any]]:
    parameters, data = jax.tree.map(jnp.array, (initial, data))

    @partial(jax.jit, donate_argnums=0)
    def update(parameters: Any, *data: Any) -> Any:
        loss, gradients = jax.value_and_grad(partial(loss_of, THEIRS, cell))(parameters, *data)
        return loss, jax.tree.map(lambda value, gradient: value - RATE * gradient, parameters, gradients)

    def step() -> float:
        nonlocal parameters
        loss, parameters = update(parameters, *data)
        return float(loss)

    return step, lambda: jax.tree.map(np.array, parameters)


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(name: str, size: tuple[int, int, int], budget: float) -> list[float]:
    """The median seconds of our step and of JAX's, which take turns."""
    cell, initial, data = problem(name, *size)
    sides = [side(cell, initial, data) for side in (ours, theirs)]
    np.testing.assert_allclose(*([step() for _ in range(3)] for step, _ in sides), rtol=1e-4)
    for key, start in initial.items():
        mine, other = (read()[key] - start for _, read in sides)
        assert np.linalg.norm(mine - other) <= 1e-2 * np.linalg.norm(other), f"the updates of {key} differ"
    times: list[list[float]] = [[], []]
    for _ in range(3):
        for (step, _), found in zip(sides, times, strict=True):
            time.sleep(0.02)  # For the other side's threads to go to sleep.
            end = time.perf_counter() + budget / 6
            while time.perf_counter() < end:
                found.append(seconds(step))
    return list(map(median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    budget = parser.parse_args().seconds
    print(f"{'cell':16}{'length, batch, width':22}{'corundum ms':>12}{'JAX ms':>10}{'ratio':>8}")
    for name in CELLS:
        for size in SIZES:
            mine, other = race(name, size, budget)
            print(f"{name:16}{size!s:22}{mine * 1e3:12.3f}{other * 1e3:10.3f}{other / mine:8.2f}", flush=True)
    for length in (10, 100, 1000, 10_000):
        step, _, data = compiled(*problem("lstm", length, 8, 32))
        print(f"An LSTM of length {length} compiles in {seconds(lambda: step.blueprint(*data).load()):.2f} s")  # noqa: B023


if __name__ == "__main__":
    main()
