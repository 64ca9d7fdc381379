"""Internal: `compile`, which traces a function of tensors, guards the trace and replays its side effects."""

from corundum.jit.cache import RetraceWarning
from corundum.jit.compiled import Compiled, compile, plan
from corundum.jit.constants import assume_constant
from corundum.jit.control_flow.branching import cond
from corundum.jit.control_flow.looping import while_loop
from corundum.jit.control_flow.scanning import scan
from corundum.jit.export import trace_graph
from corundum.jit.hyperparameters import Hyperparameters
from corundum.jit.locking import claiming
from corundum.jit.trace import outside_trace, set_before_trace
from corundum.jit.versioned import Versioned

__all__ = [
    "Compiled",
    "Hyperparameters",
    "RetraceWarning",
    "Versioned",
    "assume_constant",
    "claiming",
    "compile",
    "cond",
    "outside_trace",
    "plan",
    "scan",
    "set_before_trace",
    "trace_graph",
    "while_loop",
]
