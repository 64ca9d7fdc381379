"""MXNet 1.9's interface over corundum: write `from corundum import mxnet as mx` in place of `import mxnet as mx`."""

from corundum.mxnet import (
    attribute,
    autograd,
    base,
    callback,
    context,
    contrib,
    executor,
    gluon,
    image,
    initializer,
    io,
    kvstore,
    lr_scheduler,
    metric,
    model,
    module,
    name,
    ndarray,
    operator,
    optimizer,
    random,
    recordio,
    symbol,
    test_utils,
    visualization,
)
from corundum.mxnet import image as img
from corundum.mxnet import initializer as init
from corundum.mxnet import kvstore as kv
from corundum.mxnet import module as mod
from corundum.mxnet import ndarray as nd
from corundum.mxnet import symbol as sym
from corundum.mxnet import visualization as viz
from corundum.mxnet.absent import explain_absences
from corundum.mxnet.attribute import AttrScope
from corundum.mxnet.base import MXNetError
from corundum.mxnet.context import Context, cpu, cpu_pinned, current_context, gpu
from corundum.mxnet.modes import is_np_shape, np_shape
from corundum.mxnet.ndarray.scope import ResourceScope
from corundum.mxnet.network import Network, load

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "Network",
    "ResourceScope",
    "attribute",
    "autograd",
    "base",
    "callback",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "executor",
    "gluon",
    "gpu",
    "image",
    "img",
    "init",
    "initializer",
    "io",
    "is_np_shape",
    "kv",
    "kvstore",
    "load",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "name",
    "nd",
    "ndarray",
    "np_shape",
    "operator",
    "optimizer",
    "random",
    "recordio",
    "sym",
    "symbol",
    "test_utils",
    "visualization",
    "viz",
]

__version__ = "1.9.1"
"""That of the interface, which scripts test to choose between spellings."""

explain_absences()
