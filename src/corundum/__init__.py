"""A deep-learning framework that compiles whole training and inference steps to machine code.

The public names are those in `__all__`: of this module, and of each module that one of those lists names. Every other
module is internal, and so is an attribute whose name begins with "_" or whose docstring begins with "Internal".
"""

from importlib import import_module
from importlib.util import find_spec
from os import environ
from types import FunctionType
from typing import TYPE_CHECKING

from corundum import llvm_lock, torch_names  # noqa: F401 - the first registers its fork hooks before any others.
from corundum.version import __version__ as __version__

if TYPE_CHECKING:  # The names that `__getattr__` finds, in the form that type checkers take for exports.
    from corundum import cuda as cuda
    from corundum import darknet as darknet
    from corundum import data as data
    from corundum import debug as debug
    from corundum import distributed as distributed
    from corundum import distributions as distributions
    from corundum import linalg as linalg
    from corundum import models as models
    from corundum import mxnet as mxnet
    from corundum import native as native
    from corundum import nn as nn
    from corundum import onnx as onnx
    from corundum import optim as optim
    from corundum import pytorch as pytorch
    from corundum import quantization as quantization
    from corundum import random as random
    from corundum import signal as signal
    from corundum import vision as vision
    from corundum.backends.cpu import get_num_threads as get_num_threads
    from corundum.backends.cpu import set_num_threads as set_num_threads
    from corundum.backends.cpu import set_winograd as set_winograd
    from corundum.finetune import load_model as load_model
    from corundum.ir.errors import CorundumError as CorundumError
    from corundum.ir.errors import DeviceError as DeviceError
    from corundum.ir.errors import DTypeError as DTypeError
    from corundum.ir.errors import FormatError as FormatError
    from corundum.ir.errors import GradientError as GradientError
    from corundum.ir.errors import ShapeError as ShapeError
    from corundum.ir.errors import TraceError as TraceError
    from corundum.jit import RetraceWarning as RetraceWarning
    from corundum.jit import assume_constant as assume_constant
    from corundum.jit import compile as compile
    from corundum.jit import cond as cond
    from corundum.jit import scan as scan
    from corundum.jit import while_loop as while_loop
    from corundum.linalg.distances import cdist as cdist
    from corundum.ops import *  # noqa: F403
    from corundum.pytorch import from_torch as from_torch
    from corundum.quantization import quantize as quantize
    from corundum.random import manual_seed as manual_seed
    from corundum.storage import load as load
    from corundum.storage import load_metadata as load_metadata
    from corundum.storage import save as save
    from corundum.tensor import Function as Function
    from corundum.tensor import Tensor as Tensor
    from corundum.tensor import autocast as autocast
    from corundum.tensor import enable_grad as enable_grad
    from corundum.tensor import grad as grad
    from corundum.tensor import is_autocast_enabled as is_autocast_enabled
    from corundum.tensor import is_grad_enabled as is_grad_enabled
    from corundum.tensor import no_grad as no_grad
    from corundum.training.fitting import fit as fit
    from corundum.training.scaling import GradScaler as GradScaler
else:
    _MODULES = (
        "cuda darknet data debug distributed distributions linalg models mxnet native nn onnx optim pytorch "
        "quantization random signal vision"
    )
    _NAMES = {
        "backends.cpu": "get_num_threads set_num_threads set_winograd",
        "ir.errors": "CorundumError DeviceError DTypeError FormatError GradientError ShapeError TraceError",
        "linalg.distances": "cdist",
        "random": "manual_seed",
        "storage": "load load_metadata save",
        "jit": "RetraceWarning assume_constant compile cond scan while_loop",
        "tensor": "Function Tensor autocast enable_grad grad is_autocast_enabled is_grad_enabled no_grad",
        "training.fitting": "fit",
        "training.scaling": "GradScaler",
        "pytorch": "from_torch",
        "quantization": "quantize",
        "finetune": "load_model",
    }
    _HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
    """Where each name lives. All the rest are those of `ops`."""

    def __getattr__(name):
        """Each layer loads when a name of it is first used, to keep `import corundum` quick."""
        if name == "__all__":
            return __dir__()
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        home = import_module(f"{__name__}.{_HOMES.get(name, 'ops')}")
        if name not in _HOMES and name not in home.__all__:
            raise torch_names.missing(__name__, name)
        found = getattr(home, name)
        if (
            isinstance(found, FunctionType)
            and (explained := torch_names.explaining(found, f"torch.{name}")) is not found
        ):
            found, explained.__module__ = explained, __name__  # Where pickle finds it.
        return globals().setdefault(name, found)

    def __dir__():
        return sorted(["__version__", *_MODULES.split(), *_HOMES, *import_module(f"{__name__}.ops").__all__])


# Under MPICH's launcher, an exception must end the job even before MPI is loaded.
if "PMI_SIZE" in environ or "PMI_PORT" in environ:
    import_module("corundum.distributed")
