"""Sets the ports in examples/ beside the PyTorch scripts in originals/ that they were made from.

First both train from the same weights on the same batches, with the same noise and no dropout, and their losses are
compared step by step. Then each script is timed as a user would run it: a new process, from its imports to its exit.
The port runs twice, with an empty cache of kernels and with the cache that this leaves. Needs: torch.
"""

import argparse
import io
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

import corundum as cr

ORIGINALS, PORTS = Path(__file__).parent / "originals", Path(__file__).parents[1] / "examples"
GOAL = 1.3
STEPS = 20
TOLERANCE = 0.01  # of the range of the losses; rounding flips a few ReLUs, and training magnifies that


def converted(batches: list[Any]) -> list[Any]:
    return [[cr.asarray(part.numpy()) for part in batch] for batch in batches]


def give_weights(theirs: Any, ours: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.save(theirs.state_dict(), path := Path(folder, "weights.pt"))
        ours.load_state_dict(cr.load(path))


def image_classifier(original: Any, port: Any) -> tuple[list[float], list[float]]:
    training, test = (list(loader)[: STEPS // 2] for loader in original.load_data())
    give_weights(theirs := original.Model(dropout=0), ours := port.Model(dropout=0))
    return original.train(theirs, training, test, 2), port.train(ours, converted(training), converted(test), 2)


def language_model(original: Any, port: Any) -> tuple[list[float], list[float]]:
    alphabet, codes = original.load_data()
    training = list(original.batches(codes, STEPS))
    give_weights(theirs := original.Model(len(alphabet), dropout=0), ours := port.Model(len(alphabet), dropout=0))
    return original.train(theirs, training, STEPS), port.train(ours, converted(training), STEPS)


def autoencoder(original: Any, port: Any) -> tuple[list[float], list[float]]:
    training = list(original.load_data())[:STEPS]
    noise = torch.randn(len(training[0][0]), original.LATENT)
    same_noise = cr.asarray(noise.numpy())
    give_weights(theirs := original.Model(), ours := port.Model())
    with (
        mock.patch.object(torch, "randn_like", return_value=noise),
        mock.patch.object(cr.random, "normal", lambda size: cr.broadcast_to(same_noise, size)),
    ):
        return original.train(theirs, training, 1), port.train(ours, converted(training), 1)


COMPARISONS = {compare.__name__: compare for compare in (image_classifier, language_model, autoencoder)}


def losses_agree(name: str) -> bool:
    scripts = (SimpleNamespace(**runpy.run_path(str(folder / f"{name}.py"))) for folder in (ORIGINALS, PORTS))
    torch.manual_seed(0)
    with redirect_stdout(io.StringIO()):
        expected, found = map(np.array, COMPARISONS[name](*scripts))
    error = np.abs(found - expected).max() / np.ptp(expected)
    for who, losses in (("PyTorch", expected), ("corundum", found)):
        print(f"  {who:16}loss {losses[0]:.5f}, and after {len(losses)} steps {losses[-1]:.5f}")
    print(f"  they differ by at most {error:.0e} of their range{'' if error < TOLERANCE else '  WRONG'}")
    return bool(error < TOLERANCE)


def seconds(script: Path, cache: str, *arguments: str) -> np.ndarray:
    """Of the whole process, and of its training alone, which includes compiling."""
    start, environment = time.perf_counter(), {**os.environ, "CORUNDUM_CACHE_DIR": cache}
    printed = subprocess.check_output([sys.executable, script, *arguments], env=environment, encoding="utf-8")
    return np.array([time.perf_counter() - start, float(re.findall(r"trained in (\S+) s", printed)[0])])


def report(theirs: np.ndarray, cold: np.ndarray, warm: np.ndarray) -> None:
    for who, times in (("PyTorch", theirs), ("corundum, cold", cold), ("corundum, warm", warm)):
        whole, training = (f"{own:6.2f} s ({other / own:.2f}x)" for own, other in zip(times, theirs, strict=True))
        print(f"  {who:16}end to end {whole}  training {training}")


def is_fast(name: str) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        theirs, cold, warm = (seconds(folder / f"{name}.py", cache) for folder in (ORIGINALS, PORTS, PORTS))
    report(theirs, cold, warm)
    return bool(theirs[0] / cold[0] >= GOAL)


def main() -> int:
    checks = {"losses": losses_agree, "times": is_fast}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCRIPT", help=f"default: all of {', '.join(COMPARISONS)}")
    parser.add_argument("--only", choices=checks)
    options = parser.parse_args()
    if unknown := set(options.names) - COMPARISONS.keys():
        parser.error(f"there is no script {', '.join(unknown)}")
    missed = []
    for name in options.names or COMPARISONS:
        print(name, flush=True)
        missed += [
            f"{name}'s {key}" for key, check in checks.items() if options.only in (None, key) and not check(name)
        ]
    print(f"missed: {', '.join(missed)}" if missed else "all goals met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
