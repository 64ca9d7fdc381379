"""Has the real cuDNN build the plans of our graphs for GPUs that it is only told of. Exits with 1 on a surprise.

    python scripts/cudnn_plans.py [GPU ...] [--case NAME ...]

It needs the `cuda` extra and a C compiler, and no GPU. cuDNN validates each graph, ranks its engines and compiles
kernels. Our call then goes as far as the handle, which is null, so nothing runs.
"""

import argparse
import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from corundum.backends.cuda.kernels.attention import layouts
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.libraries import attention, cudnn
from corundum.backends.cuda.libraries.loading import load
from corundum.backends.cuda.runtime.launch import UnsupportedCallError
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import HALF_PRECISION, bfloat16, float16, float32, float64
from corundum.ir.errors import DeviceError
from corundum.ir.spec import Spec
from corundum.primitives.nn.attention import Attention, AttentionGradient
from corundum.primitives.nn.window import Window, window

H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3",
    "deviceVer": 900,
    "driverVer": 13000,
    "multiProcessorCount": 132,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxSharedMemoryPerBlockOptin": 227 << 10,
    "reservedSharedMemoryPerBlock": 1 << 10,
    "maxRegistersPerSM": 1 << 16,
    "regsPerBlock": 1 << 16,
    "maxCtasPerSM": 32,
    "maxThreadsPerSM": 2048,
    "maxThreadsPerBlock": 1024,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "warpSize": 32,
    "totalGlobalMem": 80 << 30,
    "l2CacheSize": 50 << 20,
    "memoryBusWidth": 5120,
    "smClockRateKHz": 1980000,
    "memClockRateKHz": 2619000,
    "supportCoopLaunch": 1,
    **dict.fromkeys(
        ["smCountOrigin", "oversizedSharedMemoryPerBlock", "pciDeviceId", "isTccDriver", "cudaDeviceId"], 0
    ),
}


def like_h100(name, version, multiprocessors, shared_kib, threads=2048, blocks=32, reserved_kib=1):
    return H100 | {
        "deviceName": name,
        "deviceVer": version,
        "multiProcessorCount": multiprocessors,
        "maxSharedMemoryPerBlockOptin": shared_kib << 10,
        "reservedSharedMemoryPerBlock": reserved_kib << 10,
        "maxThreadsPerSM": threads,
        "maxCtasPerSM": blocks,
    }


GPUS = {
    "T4": like_h100("T4", 750, 40, 64, 1024, 16, 0),
    "A100": like_h100("A100", 800, 108, 163),
    "4090": like_h100("RTX 4090", 890, 128, 99, 1536, 24),
    "H100": H100,
    "B200": like_h100("B200", 1000, 148, 227),
    "5090": like_h100("RTX 5090", 1200, 170, 99, 1536, 24),
}


def square(size, stride=1, padding=0, dilation=1, axes=2):
    return window((size,) * axes, stride=stride, before=padding, after=padding, dilation=dilation)


# The image, the weight and the window.
CONVOLUTIONS = {
    "grey": ((128, 1, 28, 28), (32, 1, 3, 3), square(3, 1, 1)),
    "stem": ((256, 3, 224, 224), (64, 3, 7, 7), square(7, 2, 3)),
    "early": ((256, 64, 56, 56), (64, 64, 3, 3), square(3, 1, 1)),
    "shortcut": ((256, 64, 56, 56), (128, 64, 1, 1), square(1, 2)),
    "late": ((256, 512, 7, 7), (512, 512, 3, 3), square(3, 1, 1)),
    "depthwise": ((64, 96, 112, 112), (96, 1, 3, 3), square(3, 2, 1)),
    "depthwise-7": ((64, 96, 56, 56), (96, 1, 7, 7), square(7, 1, 3)),
    "grouped": ((64, 128, 56, 56), (128, 4, 3, 3), square(3, 1, 1)),
    "patches": ((64, 3, 224, 224), (768, 3, 16, 16), square(16, 16)),
    "dilated": ((8, 256, 64, 64), (256, 256, 3, 3), square(3, 1, 12, 12)),
    "volume": ((2, 32, 64, 64, 64), (32, 32, 3, 3, 3), square(3, 1, 1, axes=3)),
    "one-sided": ((32, 32, 112, 112), (64, 32, 3, 3), Window((3, 3), (2, 2), (1, 1), (0, 0), (1, 1))),
    "sequence": ((16, 64, 1, 4000), (64, 64, 1, 2), Window((1, 2), (1, 1), (1, 256), (0, 256), (0, 0))),
    "detector": ((1, 256, 26, 26), (255, 256, 1, 1), square(1)),
    "huge": ((64, 64, 1024, 1024), (64, 64, 3, 3), square(3, 1, 1)),
    "odd": ((2, 18, 6, 5), (4, 9, 3, 2), Window((3, 2), (2, 1), (1, 2), (1, 0), (2, 1))),
    "tiny": ((1, 1, 1, 11), (1, 1, 1, 4), Window((1, 4), (1, 3), (1, 1), (0, 5), (0, 0))),
    "odd-volume": ((1, 4, 4, 3, 4), (6, 2, 2, 3, 2), window((2, 3, 2), dilation=2, before=2)),
}
SPLIT = 0, 2, 1, 3
# The query, the key and the value, the order of their axes in memory, and whether it is causal.
ATTENTIONS = {
    "split-heads": (*[(8, 12, 512, 64)] * 3, SPLIT, True),
    "row-major": (*[(32, 12, 197, 64)] * 3, None, False),
    "cross": ((2, 8, 4096, 40), *[(2, 8, 77, 40)] * 2, SPLIT, False),
    "more-keys": ((2, 4, 50, 32), (2, 4, 301, 32), (2, 4, 301, 64), None, True),
    "shared-keys": ((1, 8, 4, 1024, 128), *[(1, 8, 1, 1024, 128)] * 2, None, True),
    "one-head": (*[(3, 8)] * 3, None, True),
    "wide": (*[(2, 4, 1024, 256)] * 3, SPLIT, True),
    "long": (*[(1, 16, 16384, 64)] * 3, SPLIT, True),
}
MAY_DECLINE_GRADIENT = {"wide", "long"}
"""Only some GPUs have a deterministic gradient for such heads, or one that does not hold the matrix of scores."""


def stand_in_for_driver():
    """cuDNN hands the kernels that it compiles to the driver. This one takes them, and has no GPU."""
    names = {name.removesuffix("_v2") for name in dir(load("cuda.bindings.driver")) if re.match("cu[A-Z]", name)}
    bodies = dict.fromkeys(names - {"cuGetProcAddress"}, "return 0;")
    bodies |= dict.fromkeys(["cuInit", "cuDeviceGetCount", "cuGetExportTable"], "return 100;")
    for name in "cuLibraryLoadData", "cuLibraryGetKernel", "cuKernelGetFunction":
        bodies[name] = "*(long *)p = 8; return 0;"
    bodies["cuDriverGetVersion"] = "*(int *)p = 13000; return 0;"
    source = "".join(f"int {name}{v}(void *p) {{ {body} }}\n" for name, body in bodies.items() for v in ("", "_v2"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        ctypes.CDLL(path)


class DescribedGpu(InstructionList):
    """Stands for the device that a call is prepared on, and for the list that it is lowered into."""

    def __init__(self, properties):
        super().__init__(SimpleNamespace(label="cuda:0"), tf32=False)
        real, self.name, self.version = (
            load("cudnn", *cudnn.LIBRARIES),
            properties["deviceName"],
            properties["deviceVer"],
        )
        described = {
            "device_property": real.create_device_properties(json.dumps(properties)),
            "sm_version": self.version // 10,
        }
        front_end = SimpleNamespace(
            **vars(real) | {"pygraph": lambda handle, **types: real.pygraph(**described, **types)}
        )
        self._library = SimpleNamespace(cudnn=front_end, handle=real.Handle(0, 0, 5))
        self.can_call = cache(self._plan)

    def _plan(self, call):
        try:
            with mock.patch.object(cudnn, "_library", return_value=self._library):
                prepared = call.prepare(self)
        except UnsupportedCallError:
            return False
        try:
            prepared.enqueue([(1 + number) << 32 for number in range(len(prepared._tensors))], 64 << 32, 5)
        except DeviceError as error:
            if "handle" not in str(error).lower():
                raise
        return True


def convolutions(gpu, name):
    """Each call, whether it has a plan, and whether it should have one, if that is known."""
    x, weight, geometry = CONVOLUTIONS[name]
    y = (x[0], weight[0], *geometry.positions(x[2:]))
    passes = {
        cudnn.FORWARD: (x, weight, y),
        cudnn.INPUT_GRADIENT: (y, weight, x),
        cudnn.WEIGHT_GRADIENT: (x, y, weight),
    }
    for dtype, tf32 in (float64, False), (float32, False), (float32, True), (float16, False), (bfloat16, False):
        for operation, shapes in passes.items():
            call, known = (
                cudnn.Convolve(operation, shapes, geometry, dtype, tf32),
                dtype != bfloat16 or gpu.version >= 800,
            )
            yield f"{call}{' with TF32' * tf32}", gpu.can_call(call), known or None


def attentions(gpu, name):
    *shapes, order, causal = ATTENTIONS[name]
    for dtype in HALF_PRECISION:
        forward, backward = Attention(0.125, causal), AttentionGradient(0.125, causal)
        operands = [BufferView.new(Spec(shape, dtype), order) for shape in shapes]
        out, row_max, inverse_sum = results = results_of(forward, operands)
        yield f"attention in {dtype}", attention.attend(gpu, forward, operands, results, 0), gpu.version >= 800
        operands = [out, *operands, row_max, inverse_sum, row_max]
        planned = attention.differentiate(gpu, backward, operands, results_of(backward, operands), 0)
        yield f"its gradient in {dtype}", planned, None if name in MAY_DECLINE_GRADIENT else gpu.version >= 800


def results_of(primitive, operands):
    orders = layouts(primitive, *(x.strided for x in operands)).outputs
    return list(map(BufferView.new, primitive.specs([x.spec for x in operands]), orders))


def main():
    families = dict.fromkeys(CONVOLUTIONS, convolutions) | dict.fromkeys(ATTENTIONS, attentions)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"of {', '.join(GPUS)}; all by default")
    parser.add_argument("--case", action="append", choices=families, metavar="NAME", help=f"of {', '.join(families)}")
    options = parser.parse_args()
    if unknown := set(options.gpus) - set(GPUS):
        parser.error(f"there is no description of {', '.join(unknown)}")
    stand_in_for_driver()
    print(f"cuDNN {load('cudnn', *cudnn.LIBRARIES).backend_version_string()}")
    surprises = 0
    for gpu in (DescribedGpu(GPUS[name]) for name in options.gpus or GPUS):
        counts, declined = Counter(), Counter()
        for name in options.case or families:
            for call, planned, expected in families[name](gpu, name):
                counts[families[name].__name__] += planned
                declined[name] += not planned
                if expected not in (None, planned):
                    surprises += 1
                    print(f"{gpu.name}, {name}: {call} has {'a' if planned else 'no'} plan")
        print(f"{gpu.name}: planned {dict(counts)}, declined {dict(+declined)}", flush=True)
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
