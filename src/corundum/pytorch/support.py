"""Whether corundum can do an operation: it is traced on the example's sizes, and compared with PyTorch's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from corundum.ir.dtypes import ALL, as_dtype
from corundum.ir.errors import TraceError
from corundum.ir.graph import Value
from corundum.ir.spec import Spec
from corundum.jit.trace import Trace
from corundum.modes import AutocastMode, enable_grad, tracing
from corundum.pytorch.aliasing import plain
from corundum.pytorch.errors import RecordingError
from corundum.pytorch.graph import Named, Node, function_of, leaves_of, resolved
from corundum.pytorch.shapes import signature
from corundum.pytorch.sizes import hint
from corundum.tensor.tensor import Tensor, new_tensor

LACKING = "corundum lacks this operator"
DTYPES = {getattr(torch, str(dtype)): as_dtype(dtype) for dtype in ALL}


class Verdict(NamedTuple):
    objection: str | None = None
    is_random: bool = False


def objection_to(value: Any) -> str | None:
    """Why corundum cannot hold this tensor, or make one of this dtype or on this device."""
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested or value.is_neg():
            return "corundum has dense tensors only"
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and not hasattr(value, "fake_mode"):
            return f"corundum cannot take a {type(value).__name__}"
        return objection_to(value.dtype) or objection_to(value.device)
    if isinstance(value, torch.dtype) and value not in DTYPES:
        return f"corundum lacks the dtype {value}"
    if isinstance(value, torch.device) and value.type != "cpu":
        return f"it is on the device {value}, and not on the CPU"
    return None


class Support:
    def __init__(self) -> None:
        self._verdicts: dict[Any, Verdict] = {}

    def of(self, operator: str, args: Sequence[Any], kwargs: dict[str, Any], expected: Any) -> Verdict:
        key = operator, signature(args), *kwargs, signature(list(kwargs.values()))
        key += tuple(map(_is_differentiated, leaves_of(args)))
        if key not in self._verdicts:
            self._verdicts[key] = _try(Node(operator, list(args), kwargs), expected)
        return self._verdicts[key]


def _is_differentiated(value: Any) -> bool:
    """Known only of the inputs of Dynamo's graphs. An imported model may never be trained."""
    return hasattr(value, "fake_mode") and value.requires_grad and torch.is_grad_enabled()


def _spec(tensor: torch.Tensor) -> Spec:
    return Spec(tuple(map(hint, tensor.shape)), DTYPES[tensor.dtype])


def _try(node: Node, expected: Any) -> Verdict:
    if objection := next(filter(None, map(objection_to, leaves_of(expected))), None):
        return Verdict(objection)
    if (function := function_of(node.operator)) is None:
        return Verdict(LACKING)
    trace = Trace(node.operator)

    def ours(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return new_tensor(Value(_spec(value)), trace).requires_grad_(_is_differentiated(value))
        return resolved(leaf) if type(leaf := plain(hint(value))) is Named else leaf

    try:
        with tracing(trace), AutocastMode(None), enable_grad():
            node = node.mapped(ours)
            results = list(leaves_of(function(*node.args, **node.kwargs)))
    except TraceError:
        return Verdict("the shape of its result depends on the values in a tensor")
    except RecordingError as error:
        return Verdict(f"corundum cannot take its {error.operator}")
    except Exception as error:  # Whatever the cause, PyTorch can do it.
        return Verdict(str(error).rstrip(".") or type(error).__name__)
    found = [x.spec if isinstance(x, Tensor) else x for x in results]
    wanted = [_spec(x) if isinstance(x, torch.Tensor) else hint(x) for x in leaves_of(expected)]
    # In place of the notes that PyTorch keeps for its own backward pass, an operator may give None.
    if len(found) != len(wanted) or any(x is not None and x != y for x, y in zip(found, wanted, strict=True)):
        return Verdict(f"corundum's gives {', '.join(map(str, found))}, and not {', '.join(map(str, wanted))}")
    return Verdict(is_random=bool(trace.proxies))  # The only outside tensor that an operator reads is the random state.
