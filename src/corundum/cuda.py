"""NVIDIA GPUs, under PyTorch's names where it has them. A `device` is "cuda", which is the first, or "cuda:1".

As in PyTorch, a CPU tensor may be an index, the source of a write, or any operand if it has no axes. A compiled step
may move tensors between the CPU and one GPU, and computes everything on that GPU. Saved files name no device.

All devices share one stream of random numbers. A seed gives the same uniform numbers, integers and dropout masks on
each, and the same normal numbers up to rounding.

Memory that is shared through DLPack is released at the next wait for the GPU or the next exchange.
"""

from corundum.backends import gpu_backend
from corundum.backends.cuda import is_tf32_enabled, set_tf32
from corundum.backends.cuda.runtime import driver
from corundum.ir.errors import DeviceError, OutOfMemoryError

__all__ = [
    "OutOfMemoryError",
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "is_tf32_enabled",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_tf32",
    "stream",
    "synchronize",
]


def device_count() -> int:
    """The GPUs that this process can use. If there are none, moving a tensor to one says why."""
    try:
        return driver.device_count()
    except DeviceError:
        return 0


def is_available() -> bool:
    """Whether this process can use a GPU."""
    return device_count() > 0


def get_device_name(device: str = "cuda") -> str:
    """The model of the GPU, as its driver names it."""
    return gpu_backend(device).gpu.name


def synchronize(device: str = "cuda") -> None:
    """Wait until the GPU has done all that has been queued."""
    with gpu_backend(device).gpu as gpu:
        gpu.synchronize()


def stream(device: str = "cuda") -> int:
    """The handle of the stream that all work is queued in, to record events in or to wait for."""
    return gpu_backend(device).gpu.stream


def memory_allocated(device: str = "cuda") -> int:
    """The bytes that tensors and blueprints hold."""
    with gpu_backend(device).gpu as gpu:
        return gpu.allocator.used


def max_memory_allocated(device: str = "cuda") -> int:
    """The most that `memory_allocated` has been since the start, or since `reset_peak_memory_stats`."""
    return gpu_backend(device).gpu.allocator.peak


def reset_peak_memory_stats(device: str = "cuda") -> None:
    """Start `max_memory_allocated` again from what is allocated now."""
    with gpu_backend(device).gpu as gpu:
        gpu.allocator.peak = gpu.allocator.used


def memory_reserved(device: str = "cuda") -> int:
    """The bytes that have been taken from the driver: those allocated, and those kept for the next tensors."""
    return gpu_backend(device).gpu.allocator.reserved


def empty_cache(device: str = "cuda") -> None:
    """Give the driver back the memory that no tensor holds, for other libraries or processes to use.

    This also happens when an allocation would leave less than 512 MiB free.
    """
    with gpu_backend(device).gpu as gpu:
        gpu.empty_cache()
