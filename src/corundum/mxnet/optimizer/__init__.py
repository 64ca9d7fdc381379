"""Update rules with MXNet's arguments and arithmetic.

A step is compiled for each parameter's shape. A change of the learning rate, the weight decay or `rescale_grad` does
not compile it again.
"""

from corundum.mxnet.optimizer.base import Optimizer, Updater, create, get_updater, register
from corundum.mxnet.optimizer.rules import (
    FTML,
    LAMB,
    NAG,
    SGD,
    SGLD,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    Nadam,
    RMSProp,
    Signum,
)

__all__ = [
    "FTML",
    "LAMB",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Updater",
    "create",
    "get_updater",
    "register",
]
