"""Internal: `Tensor`, the tape that gives it gradients, and the tracing that compiles functions of it."""

import sys

from corundum.tensor.cache import RetraceWarning
from corundum.tensor.compiled import Compiled, compile, plan
from corundum.tensor.creation import asarray, from_dlpack
from corundum.tensor.function import Function
from corundum.tensor.gradients import grad
from corundum.tensor.habits import TensorPackage
from corundum.tensor.modes import enable_grad, is_grad_enabled, is_tracing, no_grad, outside_trace, step_lock
from corundum.tensor.precision import autocast, is_autocast_enabled
from corundum.tensor.tensor import Tensor
from corundum.tensor.watched import Hyperparameters, Watched

sys.modules[__name__].__class__ = TensorPackage

__all__ = [
    "Compiled",
    "Function",
    "Hyperparameters",
    "RetraceWarning",
    "Tensor",
    "Watched",
    "asarray",
    "autocast",
    "compile",
    "enable_grad",
    "from_dlpack",
    "grad",
    "is_autocast_enabled",
    "is_grad_enabled",
    "is_tracing",
    "no_grad",
    "outside_trace",
    "plan",
    "step_lock",
]
