"""NVIDIA's driver, through `cuda-bindings`, with its status codes as errors."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from corundum.ir.errors import DeviceError, OutOfMemoryError
from corundum.wording import install

OLDEST_VERSION = 13000
"""Of the CUDA that the driver supports: that of the `cuda` extra's libraries."""
_NO_COMPILER = (
    "The driver's PTX compiler is missing or turned off. Unset CUDA_DISABLE_PTX_JIT, and see that this process finds "
    "libnvidia-ptxjitcompiler (in a container, with NVIDIA_DRIVER_CAPABILITIES=compute,utility)."
)
_ADVICE = {
    "CUDA_ERROR_NOT_INITIALIZED": "A process that was forked after its parent used a GPU cannot use one. Start it with "
    "'spawn', as in a loader's multiprocessing_context='spawn', or keep its tensors on the CPU.",
    "CUDA_ERROR_DEVICE_UNAVAILABLE": "Another process has the GPU to itself. See the compute mode in nvidia-smi.",
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": _NO_COMPILER,
    "CUDA_ERROR_JIT_COMPILATION_DISABLED": _NO_COMPILER,
}


def extra(name: str) -> ModuleType:
    """A module that the `cuda` extra installs."""
    try:
        return import_module(name)
    except ImportError as error:
        raise DeviceError(f"A GPU needs NVIDIA's Python packages, and {name} is missing. {install('cuda')}") from error


def _binding() -> Any:
    return extra("cuda.bindings.driver")


@cache
def api() -> Any:
    """`cuda.bindings.driver`, started."""
    binding = _binding()
    try:
        (status,) = binding.cuInit(0)
    except RuntimeError as error:  # The bindings load the driver's library with the first call.
        raise DeviceError(
            "NVIDIA's driver is not installed, or this process cannot see it. Install it, check that nvidia-smi "
            "works (in a container, with --gpus all), or use the device 'cpu'."
        ) from error
    if status:
        advice = _ADVICE.get(status.name, "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
        raise DeviceError(f"NVIDIA's driver found no GPU to use ({status.name}). {advice}")
    _, version = binding.cuDriverGetVersion()
    if version < OLDEST_VERSION:
        raise DeviceError(
            f"NVIDIA's driver supports CUDA {version // 1000}.{version % 1000 // 10}, and corundum needs "
            f"{OLDEST_VERSION // 1000}. Update the driver to release 580 or later."
        )
    return binding


def call(name: str, *arguments: Any) -> Any:
    """What one of the driver's functions gives besides its status, if anything."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise OutOfMemoryError(f"The GPU is out of memory in {name}. Use smaller batches, or free some tensors.")
        advice = _ADVICE.get(status.name, "The GPU runs ahead, so earlier work may be the cause.")
        raise DeviceError(f"{name} failed with {status.name}. {advice}")
    return results[0] if len(results) == 1 else results


def device_count() -> int:
    return int(call("cuDeviceGetCount"))


class Chip(NamedTuple):
    """What the driver tells of a GPU without a context, which would take hundreds of megabytes of its memory."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    total_bytes: int


def chip(index: int) -> Chip:
    handle = call("cuDeviceGet", index)
    major, minor, multiprocessors = (
        int(call("cuDeviceGetAttribute", getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle))
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    )
    name = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
    return Chip(name, (major, minor), multiprocessors, int(call("cuDeviceTotalMem", handle)))
