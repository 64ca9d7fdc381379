"""Times calls on tiny tensors, where Python is all the cost, beside PyTorch at the better of one thread and all.

A figure is the least CPU time of many short rounds. PPO runs as a user would run it, in a new process. Needs: torch.
"""

import argparse
import math
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

import corundum as cr
from ports import ORIGINALS, PORTS, report, seconds

EAGER_GOAL, OVERHEAD_GOAL, PPO_GOAL = 1.5, 15e-6, 2
ROUNDS, ROUND_SECONDS = 40, 0.002
CORES = torch.get_num_threads()

OPERATIONS = {
    "add": "x + y",
    "times a number": "x * 0.5",
    "compare": "x < y",
    "tanh": "xp.tanh(x)",
    "where": "xp.where(mask, x, y)",
    "clip": "x.clip(-1, 1)",
    "sum": "x.sum()",
    "mean of rows": "x.mean(1)",
    "argmax": "x.argmax(1)",
    "matmul": "x @ w",
    "softmax": "F.softmax(x, -1)",
    "reshape": "x.reshape(-1)",
    "transpose": "x.T",
    "row": "x[3]",
    "slice": "x[:, 2:6]",
    "rows by indices": "x[indices]",
    "stack": "xp.stack([x, y])",
    "add in place": "total.__iadd__(x)",
    "from NumPy": "xp.asarray(array, copy=True)",
    "item": "one.item()",
    "normal noise": "noise()",
    "Linear": "linear(x)",
    "LayerNorm": "norm(x)",
    "cross entropy": "F.cross_entropy(x, indices)",
    "policy": "policy(state)",
    "policy and backward": "policy(state).sum().backward()",
    "Adam step": "optimizer.step()",
}


def new_policy(nn: Any) -> Any:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))


def names(xp: Any) -> dict[str, Any]:
    """What the statements of `OPERATIONS` use, in one of the two libraries."""
    array = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
    x, y, total, w, state = (xp.asarray(each.copy()) for each in (array, -array, array, array.T, array[:1, :4]))
    policy, trained = new_policy(xp.nn), new_policy(xp.nn)
    trained(state).sum().backward()
    return {
        "xp": xp,
        "F": xp.nn.functional,
        "array": array,
        "x": x,
        "y": y,
        "total": total,
        "w": w,
        "state": state,
        "mask": x > 0,
        "one": x.sum(),
        "indices": xp.arange(8),
        "policy": policy,
        "linear": xp.nn.Linear(16, 16),
        "norm": xp.nn.LayerNorm(16),
        "optimizer": xp.optim.Adam(trained.parameters()),
        "noise": (lambda: torch.randn(8, 16)) if xp is torch else lambda: cr.random.normal(size=(8, 16)),
    }


def least(*timers: timeit.Timer) -> list[float]:
    """The seconds of one call of each. They take turns, so that a busy moment falls on all."""
    counts = [math.ceil(ROUND_SECONDS / max(min(timer.repeat(3, 1)), 1e-6)) for timer in timers]
    pairs = list(zip(timers, counts, strict=True))
    return list(np.min([[timer.timeit(count) / count for timer, count in pairs] for _ in range(ROUNDS)], axis=0))


def timer(statement: str | Callable[[], Any], namespace: Any = None, threads: int | None = None) -> timeit.Timer:
    setup = "pass" if threads is None else lambda: torch.set_num_threads(threads)
    return timeit.Timer(statement, setup, time.thread_time, namespace)


def race(name: str, ours: timeit.Timer, theirs: Callable[[int], timeit.Timer]) -> float:
    own, *others = least(ours, theirs(1))
    others += least(theirs(CORES))  # Apart, as its idle threads spin and would slow the next in turn.
    print(f"  {name:24}{own * 1e6:9.1f} µs  PyTorch {min(others) * 1e6:9.1f} µs  {own / min(others):5.2f} times")
    return own / min(others)


def eager() -> bool:
    ours, theirs = names(cr), names(torch)
    ratios = [
        race(name, timer(statement, ours), lambda threads, statement=statement: timer(statement, theirs, threads))
        for name, statement in OPERATIONS.items()
    ]
    print(f"  geometric mean {geometric_mean(ratios):.2f} times")
    return geometric_mean(ratios) <= EAGER_GOAL


def episode(xp: Any, compiled: bool = False) -> Callable[[], None]:
    """REINFORCE: 20 sampled actions, each of which the caller reads, and one update."""
    policy, states = new_policy(xp.nn), np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    optimizer = xp.optim.Adam(policy.parameters(), lr=1e-5)

    def act(state: Any) -> tuple[Any, Any]:
        choices = xp.distributions.Categorical(logits=policy(state))
        action = choices.sample()
        return action, choices.log_prob(action)

    step = cr.compile(act) if compiled else act

    def run() -> None:
        log_probs = []
        for state in states:
            action, log_prob = step(xp.asarray(state))
            action.item()
            log_probs.append(log_prob)
        optimizer.zero_grad()
        (-xp.stack(log_probs) * xp.linspace(1, 0, len(states))).sum().backward()
        optimizer.step()

    return run


def reinforce() -> bool:
    ratios = [
        race(name, timer(episode(cr, compiled)), lambda threads: timer(episode(torch), threads=threads))
        for name, compiled in (("eager", False), ("compiled policy", True))
    ]
    return max(ratios) <= EAGER_GOAL


def overhead() -> bool:
    """The kernels of so small a policy are counted too."""
    policy, state = cr.compile(new_policy(cr.nn)), cr.zeros((1, 4))
    with cr.no_grad():
        (whole,) = least(timer("policy(state)", {"policy": policy, "state": state}))
    print(f"  a compiled policy takes {whole * 1e6:.1f} µs")
    return whole <= OVERHEAD_GOAL


def ppo() -> bool:
    with tempfile.TemporaryDirectory() as cache:
        theirs = min(
            (seconds(ORIGINALS / "ppo.py", cache, f"--threads={each}") for each in (1, CORES)), key=lambda x: x[0]
        )
        cold, warm = (seconds(PORTS / "ppo.py", cache) for _ in range(2))
    report(theirs, cold, warm)
    return bool(theirs[0] / cold[0] >= PPO_GOAL)


def main() -> int:
    parts = {part.__name__: part for part in (eager, reinforce, overhead, ppo)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    missed = []
    for name in parser.parse_args().only:
        print(name, flush=True)
        missed += [] if parts[name]() else [name]
    print(f"missed: {', '.join(missed)}" if missed else "all goals met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
