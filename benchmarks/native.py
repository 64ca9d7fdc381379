"""Races an exported library against the same ONNX file under Python, and times its start beside ONNX Runtime's.

The models and their requests are those of `stock.py`. Each start is a new process, with the files in the page cache. It
is timed from opening the model to holding the first result, and its memory is how far the peak has risen meanwhile.
ONNX Runtime's own library is loaded before either is measured, and ours is not.
Needs what `stock.py` needs. Linux only.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import stock
from contenders import THREADS
from lanes import race, speedup
from stock_models import STOCK, Stock

MODELS = ("minilm-query", "minilm-batch", "resnet50-photo")
SLOWER_GOAL, BYTES_GOAL, TOLERANCE = 1.05, 2_000_000, 1e-4

START = """
import ctypes, json, pickle, re, sys, time
import numpy as np
folder, threads = sys.argv[1], int(sys.argv[2])
inputs = pickle.load(open(f"{{folder}}/usual.pickle", "rb"))[0]
{}
kilobytes = lambda name: int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before, start = kilobytes("VmRSS"), time.perf_counter()
{}
print(json.dumps([time.perf_counter() - start, (kilobytes("VmHWM") - before) * 1024 / 1e6, answer.ravel().tolist()]))
"""
# Importing corundum would start part of it, so this speaks to the library itself.
OURS = START.format(
    """
class Tensor(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("dtype", ctypes.c_int32), ("rank", ctypes.c_int32),
                ("shape", ctypes.POINTER(ctypes.c_int64))]
dtypes = {"float32": 1, "int64": 7}
tensors = [Tensor(x.ctypes.data, dtypes[x.dtype.name], x.ndim, (ctypes.c_int64 * x.ndim)(*x.shape)) for x in inputs]
""",
    """
library, context, out = ctypes.CDLL(f"{folder}/libmodel.so"), ctypes.c_void_p(), Tensor()
assert not library.model_open(f"{folder}/libmodel.packed".encode(), threads, ctypes.byref(context))
assert not library.model_run(context, (Tensor * len(tensors))(*tensors), len(tensors), ctypes.byref(out), 1)
answer = np.frombuffer(ctypes.string_at(out.data, 4 * int(np.prod(out.shape[: out.rank]))), np.float32)
""",
)
THEIRS = START.format(
    """
import onnxruntime
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = threads
""",
    """
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", settings)
(answer,) = session.run(None, {f"input{i}": x for i, x in enumerate(inputs)})
""",
)


def library(_: Stock, folder: Path) -> stock.Runner:
    from corundum.native.loading import Context

    context = Context(folder / "libmodel.so", THREADS)
    return lambda *inputs: context.run(inputs)[0]


stock.CONTENDERS["library"] = library  # Not in `main`, as each lane's process needs it too.


def prepare(model: Stock, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "model.onnx").exists():
        stock.prepare(model, folder)
    if not (folder / "libmodel.so").exists():
        command = [sys.executable, "-m", "corundum", "convert", folder / "model.onnx", folder / "libmodel.so"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def start(script: str, folder: Path) -> list:
    command = [sys.executable, "-c", script, folder, str(THREADS)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(model: Stock, folder: Path, rounds: int) -> bool:
    """Print the figures, and return whether they reach the goals."""
    nbytes, packed, onnx = ((folder / name).stat().st_size for name in ("libmodel.so", "libmodel.packed", "model.onnx"))
    print(f"  library {nbytes / 1e6:.2f} MB, packed weights {packed / 1e6:.0f} MB, ONNX file {onnx / 1e6:.0f} MB")
    lanes = race({name: partial(stock.enter, name, model, folder) for name in ("library", "corundum-onnx")}, rounds)
    ours, python = lanes["library"], lanes["corundum-onnx"]
    ratio = 1 / speedup(ours, [python])
    print(f"  a request {median(ours.times) * 1e3:.2f} ms, under Python {median(python.times) * 1e3:.2f}: {ratio:.3f}")
    starts = zip(*[(start(OURS, folder), start(THEIRS, folder)) for _ in range(rounds)], strict=True)
    figures, answers = [], []
    for name, own in zip(("library", "ONNX Runtime"), starts, strict=True):
        figures.append(np.median([each[:2] for each in own], axis=0))
        answers.append(np.array(own[-1][2]))
        print(f"  {name:12} has its first result in {figures[-1][0] * 1e3:4.0f} ms and {figures[-1][1]:3.0f} MB")
    pairs = answers, (ours.report.results, python.report.results)
    errors = [np.linalg.norm(own - other) / np.linalg.norm(other) for own, other in pairs]
    print(f"  results differ by {errors[0]:.0e} from ONNX Runtime's, and by {errors[1]:.0e} from those under Python")
    return nbytes < BYTES_GOAL and ratio <= SLOWER_GOAL and all(figures[0] < figures[1]) and max(errors) < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--folder", type=Path, help="keep the files here, and use those that are there")
    args = parser.parse_args()
    stock.quietly()
    missed = []
    with tempfile.TemporaryDirectory() as temporary:
        for name in args.names or MODELS:
            print(name, flush=True)
            prepare(STOCK[name], folder := (args.folder or Path(temporary)).absolute() / name)
            if not measure(STOCK[name], folder, args.rounds):
                missed.append(name)
    print(f"Goals missed: {', '.join(missed)}" if missed else "All goals are reached.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
