"""Rules that update parameters from their gradients, and schedules for their learning rates."""

from corundum.optim import lr_scheduler, swa_utils
from corundum.optim.adagrad import Adadelta, Adagrad
from corundum.optim.adam import Adam, AdamW
from corundum.optim.darknet import DarknetSGD
from corundum.optim.ftml import FTML
from corundum.optim.ftrl import FTRL
from corundum.optim.lamb import LAMB
from corundum.optim.optimizer import Optimizer
from corundum.optim.rmsprop import RMSprop
from corundum.optim.sgd import SGD
from corundum.optim.signum import SignSGD, Signum

__all__ = [
    "FTML",
    "FTRL",
    "LAMB",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "DarknetSGD",
    "Optimizer",
    "RMSprop",
    "SignSGD",
    "Signum",
    "lr_scheduler",
    "swa_utils",
]
