"""Internal: memory, kernels and the running of blueprints, for each kind of device."""

import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from corundum.backends import cpu, cuda
from corundum.compiler.backend import Backend, Evaluator
from corundum.ir.errors import DeviceError
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec

if TYPE_CHECKING:
    from corundum.backends.cuda.backend import CudaBackend

__all__ = ["backend_for", "evaluator", "gpu_backend", "gpu_index", "settings"]

_GPU = re.compile(r"cuda(?::([0-9]+))?")


def gpu_index(device: str) -> int | None:
    """Which GPU a device's name means, or None for the CPU."""
    if device == "cpu":
        return None
    if not (isinstance(device, str) and (named := _GPU.fullmatch(device))):
        raise DeviceError(f"There is no device {device!r}. The devices are 'cpu', 'cuda', 'cuda:1' and so on.")
    return int(named[1] or 0)


def backend_for(device: str) -> Backend:
    return cpu.BACKEND if device == "cpu" or (index := gpu_index(device)) is None else cuda.open_gpu(index)


def evaluator(primitive: Primitive, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Evaluator:
    """How to run a primitive eagerly. That depends on nothing but these, so the caller may keep it."""
    return cpu.BACKEND.evaluator(primitive, inputs, outputs) if outputs[0].device == "cpu" else _evaluate_on_gpu


def _evaluate_on_gpu(primitive: Primitive, inputs: Sequence[Any], outputs: Sequence[Spec]) -> list[Any]:
    return backend_for(outputs[0].device).evaluate(primitive, inputs, outputs)


def gpu_backend(device: str) -> "CudaBackend":
    if (index := gpu_index(device)) is None:
        raise DeviceError("This is about GPUs, so it takes 'cuda' or 'cuda:1', not 'cpu'.")
    return cuda.open_gpu(index)


def settings() -> Hashable:
    """What a blueprint depends on besides its graph."""
    return cpu.BACKEND.winograd, cuda.is_tf32_enabled()
