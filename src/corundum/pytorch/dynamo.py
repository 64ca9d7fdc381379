"""Reading the nodes of the graph that Dynamo hands to a back end."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode

from corundum.pytorch.graph import leaves_of
from corundum.pytorch.source import describe_line, is_pytorch

_FRAME = re.compile(r'File "(.*)", line (\d+), in ')
_ASSERTIONS = re.compile("_?(assert|check|constrain|sym_constrain).*")
_TRANSFORMS = re.compile("grad|backward|.*_(in|de)crement_nesting|_?enter_dual_level|_?make_dual")


def name_of(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", str(node.target))


def source_of(node: fx.Node) -> str:
    """The innermost line that is not PyTorch's own."""
    frames = _FRAME.findall(node.stack_trace or "")
    own = [frame for frame in frames if not is_pytorch(frame[0])] or frames
    return describe_line(own[-1][0], int(own[-1][1])) if own else ""


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def fake_mode_of(graph: fx.Graph) -> FakeTensorMode:
    """That of the examples, which is not the one that Dynamo offers to its back ends."""
    modes = (getattr(leaf, "fake_mode", None) for node in graph.nodes for leaf in leaves_of(example_of(node)))
    return next(filter(None, modes), None) or FakeTensorMode()


def is_module_state(node: fx.Node) -> bool:
    """Whether it is a module's parameter or buffer."""
    return node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None


def reads_a_float(node: fx.Node) -> bool:
    """Dynamo passes a Python float that has changed as a tensor, which the graph then reads."""
    argument = node.args[0] if name_of(node) == "item" else None
    return isinstance(argument, fx.Node) and getattr(argument.meta.get("grapharg"), "pass_arg_as_tensor", False)


def sets_gradient_mode(node: fx.Node) -> bool:
    return node.target is torch._C._set_grad_enabled


def switches_mode(node: fx.Node) -> bool:
    return name_of(node) in ("_enter_autocast", "_exit_autocast", "_enter_inference_mode", "_exit_inference_mode")


def only_checks(node: fx.Node) -> bool:
    name = name_of(node)
    return not node.users and (name == "_log_api_usage_once" or bool(_ASSERTIONS.fullmatch(name)))


def is_transform(node: fx.Node) -> bool:
    """Such as `vmap` or `autograd.grad`, which need PyTorch's own tensors or tape for the whole graph."""
    return node.op.startswith("call") and bool(_TRANSFORMS.fullmatch(name_of(node)))


def call(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    target: Any = node.target
    return getattr(args[0], target)(*args[1:], **kwargs) if node.op == "call_method" else target(*args, **kwargs)
