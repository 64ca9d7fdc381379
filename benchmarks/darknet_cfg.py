"""Times one image through a Darknet cfg: corundum, ONNX Runtime on corundum's export, and Darknet's own library.

The weights are untrained unless given. Contenders take turns in one process and must agree.
Needs: onnx, onnxruntime, and for the last contender Debian's darknet package.
"""

import argparse
import ctypes
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from kernels import ROUNDS, Contenders, turn

import corundum as cr

GOAL = 1.2  # against ONNX Runtime
LIBRARY = Path("/usr/lib/darknet/libdarknet.so")


def original(cfg: Path, weights: Path, x: np.ndarray, size: int) -> Contenders:
    library, floats = ctypes.CDLL(str(LIBRARY)), ctypes.POINTER(ctypes.c_float)
    library.load_network.restype, library.network_predict.restype = ctypes.c_void_p, floats
    network = ctypes.c_void_p(library.load_network(bytes(cfg), bytes(weights), 0))
    library.set_batch_network(network, 1)
    return {"darknet": lambda: [np.ctypeslib.as_array(library.network_predict(network, x.ctypes), (size,))]}


def contenders(cfg: Path, weights: Path | None, folder: Path, with_darknet: bool) -> Contenders:
    network = cr.darknet.load(cfg, weights)
    x = np.random.default_rng(0).random((1, *network.input_shape), np.float32)
    cr.onnx.export(network, (cr.asarray(x),), folder / "network.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cr.get_num_threads()
    session = onnxruntime.InferenceSession(folder / "network.onnx", options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    found = {"corundum": lambda: network.predict(x), "onnxruntime": lambda: session.run(None, feed)}
    if with_darknet:
        cr.darknet.save(network, folder / "network.weights")
        found |= original(cfg, folder / "network.weights", x, network.predict(x)[-1].size)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("weights", type=Path, nargs="?")
    parser.add_argument("--no-darknet", action="store_true", help="for a cfg that only AlexeyAB's fork reads")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = contenders(arguments.cfg, arguments.weights, Path(folder), LIBRARY.exists() and not arguments.no_darknet)
    ours = runs["corundum"]()[-1].ravel()
    for name, run in runs.items():
        np.testing.assert_allclose(run()[-1].ravel(), ours, rtol=1e-3, atol=1e-3, err_msg=name)
    rounds = [{name: turn(run) for name, run in runs.items()} for _ in range(ROUNDS)]
    seconds = {name: median(times[name] for times in rounds) for name in runs}
    for name, time in seconds.items():
        print(f"{name:12} {time * 1e3:9.2f} ms {time / seconds['corundum']:7.2f}x")
    return int(seconds["onnxruntime"] < GOAL * seconds["corundum"])


if __name__ == "__main__":
    sys.exit(main())
