"""Times the first answer of an ONNX text encoder in new processes, and their peak memory, beside ONNX Runtime's.

The time runs from starting Python to holding the answer as an array, for one sentence of 32 tokens. The two take turns.
The file is in the system's page cache, and Python's byte code is compiled, as it is after `pip install`.
Needs: huggingface_hub, onnxruntime. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

GOAL = 1.5
TOLERANCE = 1e-4
SCRIPT = """
import sys
import numpy as np
ids = np.arange(1000, 1032)[None]
inputs = dict(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
{}
print(flush=True)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
print(answer.tolist())
"""
OURS = """
import corundum as cr
model = cr.onnx.load(sys.argv[1])
with cr.no_grad():
    answer = model(**inputs).numpy()
"""
THEIRS = """
import onnxruntime
(answer,) = onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)
"""


class Start(NamedTuple):
    seconds: float
    megabytes: float
    answer: np.ndarray


def start(code: str, model: str, folder: Path, cache: str = "warm") -> Start:
    environment = os.environ | {
        "CORUNDUM_CACHE_DIR": str(folder / cache),
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    command, began = [sys.executable, "-c", SCRIPT.format(code), model], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout is not None
        process.stdout.readline()
        seconds, lines = time.perf_counter() - began, process.stdout.readlines()
    if process.returncode:
        sys.exit("A process has failed.")
    return Start(seconds, int(lines[0]) * 1024 / 1e6, np.array(json.loads(lines[1])))


def report(name: str, starts: list[Start]) -> np.ndarray:
    times, megabytes = [each.seconds for each in starts], median(each.megabytes for each in starts)
    print(f"{name:24} {median(times):5.2f} s ({min(times):.2f} to {max(times):.2f})  {megabytes:4.0f} MB")
    return np.array([median(times), megabytes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a file with BERT's inputs and one output; by default all-MiniLM-L6-v2")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if (model := args.model) is None:
        from huggingface_hub import hf_hub_download

        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        expected, _ = start(THEIRS, model, folder).answer, start(OURS, model, folder)
        cold = start(OURS, model, folder, "empty")
        rounds = [(start(THEIRS, model, folder), start(OURS, model, folder)) for _ in range(args.rounds)]
    theirs, ours = map(list, zip(*rounds, strict=True))
    report("corundum, empty cache", [cold])
    ratios = report("corundum, warm cache", ours) / report("ONNX Runtime", theirs)
    difference = max(np.abs(each.answer - expected).max() for each in [cold, *ours])
    print(f"{ratios[0]:.2f} times the time and {ratios[1]:.2f} times the memory; the goal is {GOAL} at most.")
    print(f"The answers differ by {difference:.1e} at most.")
    sys.exit(not (ratios.max() <= GOAL and difference <= TOLERANCE))


if __name__ == "__main__":
    main()
