"""Rules that update parameters from their gradients."""

from corundum.optim.adam import Adam
from corundum.optim.optimizer import Optimizer
from corundum.optim.sgd import SGD

__all__ = ["SGD", "Adam", "Optimizer"]
