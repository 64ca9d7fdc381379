"""The CUDA back end: generated kernels, NVIDIA's libraries, and a graph to replay each step.

Nothing of it loads before a GPU is asked for.
"""

import threading
from importlib import import_module
from typing import TYPE_CHECKING

from corundum.backends.cuda.runtime import driver
from corundum.ir.errors import DeviceError

if TYPE_CHECKING:
    from corundum.backends.cuda.backend import CudaBackend

_backends: dict[int, "CudaBackend"] = {}
_opening = threading.Lock()
_tf32 = False


def open_gpu(index: int) -> "CudaBackend":
    with _opening:
        if index not in _backends:
            if index >= (count := driver.device_count()):
                names = ", ".join(f"cuda:{known}" for known in range(count)) or "no GPU"
                raise DeviceError(
                    f"There is no device cuda:{index}. This process sees {names}; see CUDA_VISIBLE_DEVICES."
                )
            _backends[index] = import_module(f"{__name__}.backend").CudaBackend(index)
        return _backends[index]


def set_tf32(enabled: bool) -> None:
    """Allow or forbid TF32 in float32 products and convolutions: the tensor cores, with 10 bits of each factor.

    It is forbidden until it is allowed, so that a GPU gives float32's accuracy, as the CPU does.
    """
    global _tf32
    _tf32 = bool(enabled)


def is_tf32_enabled() -> bool:
    """Whether `set_tf32` has allowed TF32."""
    return _tf32


def describe() -> dict[str, str]:
    try:
        chips = [driver.chip(index) for index in range(driver.device_count())]
    except DeviceError as error:
        return {"cuda": f"not available. {error}"}
    return {
        f"cuda:{index}": f"{name}, sm_{major}{minor}, {multiprocessors} multiprocessors, {nbytes / 2**30:.1f} GiB"
        for index, (name, (major, minor), multiprocessors, nbytes) in enumerate(chips)
    }
