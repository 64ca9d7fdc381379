"""Internal: `Tensor`, and the automatic differentiation that gives it gradients."""

import sys

from corundum.modes import enable_grad, is_grad_enabled, is_tracing, no_grad
from corundum.tensor.creation import asarray, from_dlpack
from corundum.tensor.function import Function
from corundum.tensor.gradients import grad
from corundum.tensor.precision import autocast, is_autocast_enabled
from corundum.tensor.replay.methods import replay_methods
from corundum.tensor.tensor import Tensor
from corundum.tensor.torch_hints import TensorPackage

sys.modules[__name__].__class__ = TensorPackage
replay_methods()

__all__ = [
    "Function",
    "Tensor",
    "asarray",
    "autocast",
    "enable_grad",
    "from_dlpack",
    "grad",
    "is_autocast_enabled",
    "is_grad_enabled",
    "is_tracing",
    "no_grad",
]
