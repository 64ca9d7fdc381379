"""Gluon: networks that are defined in Python, their parameters, and what trains them.

Scripts import from its files too, as in `gluon.block.HybridBlock`, so those have MXNet's names.
"""

from corundum.mxnet.gluon import data, loss, nn, rnn, utils
from corundum.mxnet.gluon.base import Block
from corundum.mxnet.gluon.block import HybridBlock, SymbolBlock
from corundum.mxnet.gluon.parameter import Constant, DeferredInitializationError, Parameter, ParameterDict
from corundum.mxnet.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "data",
    "loss",
    "nn",
    "rnn",
    "utils",
]
