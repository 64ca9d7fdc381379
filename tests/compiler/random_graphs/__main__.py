"""Run a range of seeds, print the program of each that fails, and count the outcomes."""

import argparse
import multiprocessing
import signal
import sys
import traceback
from collections import Counter

from compiler.random_graphs.comparison import check
from compiler.random_graphs.programs import program
from compiler.random_graphs.resizing import resized
from corundum.compiler import pipeline

SEEDS_PER_PROCESS = 250
"""So that no leak can add up over a long run."""
MOST_SECONDS = 120
"""Of CPU time for one seed. Then the system ends the process, also inside a kernel."""


def _work(seeds, write, pipe):
    """Send two messages for each seed: its program, so that a crash can show it, and then its outcome."""
    pipeline.always_verify = True
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        pipe.send(source := write(seed))
        try:
            pipe.send((check(source, seed).value, None))
        except Exception:
            pipe.send(("failed", traceback.format_exc(-4)))


def _outcomes(seeds, write):
    """For each seed: its program, its outcome, and what went wrong. A crash costs that seed alone."""
    while seeds:
        batch, (ours, theirs) = seeds[:SEEDS_PER_PROCESS], multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=_work, args=(batch, write, theirs), daemon=True)
        worker.start()
        theirs.close()
        for seed in batch:
            seeds, source = seeds[1:], "# It could not be written."
            try:
                source = ours.recv()
                yield seed, source, *ours.recv()
            except EOFError:
                worker.join()
                yield seed, source, "crashed", f"The process ended with status {worker.exitcode}."
                break
        worker.join()


def main():
    parser = argparse.ArgumentParser(prog="python -m compiler.random_graphs", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed; alone, its program is printed even if it passes")
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--stretch", type=int, default=1, help="make the steps so many times as long")
    options = parser.parse_args()
    seeds, counts, failed = range(options.first, options.end or options.first + 1), Counter(), []

    def write(seed):
        source = program(seed, options.stretch)
        return resized(source, seed) or source

    for seed, source, outcome, problem in _outcomes(seeds, write):
        counts[outcome] += 1
        if problem:
            failed.append(seed)
        if problem or options.end is None:
            print(f"# Seed {seed}: {outcome}\n{source}\n{problem or ''}\n", flush=True)
        if counts.total() % 1000 == 0:
            print(f"{counts.total()} seeds so far: {dict(counts)}", file=sys.stderr, flush=True)
    print(*(f"{count:7} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    return f"These seeds failed: {failed}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
