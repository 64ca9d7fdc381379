"""How every race is run: each contender in its own process, taking turns so that a noisy machine slows them alike."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

TURN_SECONDS = 0.7
REST_SECONDS = 0.25  # Lets the previous contender's threads stop spinning.

Entry = Callable[[], tuple[Any, Callable[[], float]]]
"""Sets a contender up. It gives a report of its first results, and a function that times it for one turn."""


@dataclass
class Lane:
    """One contender's process and what it has reported."""

    pipe: Connection
    report: Any
    times: list[float] = field(default_factory=list)
    peak_mb: float = 0


def turn(timed: Callable[[int], float], least: int = 1) -> float:
    """The median of as many calls of `timed`, with their numbers, as fill a turn."""
    times: list[float] = []
    while sum(times) < TURN_SECONDS or len(times) < least:
        times.append(timed(len(times)))
    return median(times)


def _serve(enter: Entry, pipe: Connection) -> None:
    report, take_turn = enter()
    pipe.send(report)
    while pipe.recv():
        seconds = take_turn()
        peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        pipe.send((seconds, int(peak_kb) / 1024))


def race(entries: Mapping[str, Entry], rounds: int) -> dict[str, Lane]:
    spawn, lanes = multiprocessing.get_context("spawn"), {}
    for name, enter in entries.items():
        ours, theirs = spawn.Pipe()
        spawn.Process(target=_serve, args=(enter, theirs)).start()
        theirs.close()
        try:
            lanes[name] = Lane(ours, ours.recv())
        except EOFError:
            print(f"  {name}: did not run")
    for _ in range(rounds):
        for lane in lanes.values():
            time.sleep(REST_SECONDS)
            lane.pipe.send(True)
            seconds, lane.peak_mb = lane.pipe.recv()
            lane.times.append(seconds)
    for lane in lanes.values():
        lane.pipe.send(False)
    return lanes


def speedup(ours: Lane, peers: Iterable[Lane]) -> float:
    """Over the fastest peer: the median of the rounds' ratios."""
    fastest = min((lane.times for lane in peers), key=median)
    return median(theirs / own for theirs, own in zip(fastest, ours.times, strict=True))
