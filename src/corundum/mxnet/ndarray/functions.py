"""Calling operators on arrays: the tape, `out=`, state that is updated in place, and the functions of `mx.nd`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from corundum.modes import GradientMode
from corundum.mxnet import operators  # noqa: F401 - it fills the registry.
from corundum.mxnet.base import MXNetError
from corundum.mxnet.context import Context, current_context
from corundum.mxnet.modes import as_result, modes
from corundum.mxnet.ndarray.handle import Handle
from corundum.mxnet.ndarray.storage_types import keep_absent_rows, result_stype, updates_lazily
from corundum.mxnet.registry import Attributes, Operator, namespace
from corundum.mxnet.signatures import public_function, split_arguments
from corundum.tensor import Tensor
from corundum.tensor.autograd.tape import Edge, GradNode, edge_of


class ZeroGradient(GradNode):
    """An operation whose gradient is zero. It is on the tape so that `backward` finds the variables to zero."""

    __slots__ = ()

    def gradients(self, grads: Sequence[Tensor | None]) -> Sequence[None]:
        return [None] * len(self.edges)


class _Converted(GradNode):
    """A cast to or from integers. MXNet's passes the gradient on, where corundum's own has none."""

    __slots__ = ()

    def gradients(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        return [None if grad is None else grad.astype(self.specs[0].dtype) for grad in grads]


def _edge_to_inputs(result: Tensor, arrays: Sequence[Handle], entry: Operator | None) -> "Edge | None":
    if not modes.recording:
        return None
    if (edge := edge_of(result._live())) is not None:
        return edge
    edges = [array._live_edge for array in arrays]
    if all(edge is None for edge in edges):
        return None
    kind = _Converted if entry is not None and entry.name == "Cast" else ZeroGradient
    return kind(edges, [array._spec for array in arrays], 1, ()), 0


def _wrapped(result: Tensor, edge: "Edge | None", context: Context, stype: str = "default") -> Any:
    array = Handle._classes[stype](result, context if context.device == result.device else None)
    array._edge = edge
    return array


def apply(function: Callable[..., Any], arrays: Sequence[Handle]) -> list[Any]:
    """Call a function of tensors on arrays, on the tape if `autograd` is recording, and return each of its results."""
    with GradientMode(modes.recording):
        returned = function(*(array.tensor for array in arrays))
        results = list(map(as_result, [returned] if isinstance(returned, Tensor) else returned))
    context = arrays[0].context if arrays else current_context()
    return [_wrapped(result, _edge_to_inputs(result, arrays, None), context) for result in results]


def invoke(entry: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call an operator as a user does. One output comes back bare, and several in a list."""
    arrays, named, given = split_arguments(entry, Handle._classes["default"], args, kwargs, "out", "name")
    out, _ = given.pop("out", None), given.pop("name", None)
    if isinstance(out, Handle) and not entry.inputs:
        given |= _attributes_from(out, entry, given)
    attributes = entry.parse(given)
    if named:
        arrays += _in_order(entry, named, entry.input_names(attributes))
    results = _results(entry, arrays, attributes, in_place=bool(arrays) and out is arrays[0])
    if out is not None:
        if not getattr(attributes, "init_output", True):  # So `all_finite` gathers the verdicts of several calls.
            results = [results[0] * out.tensor]
        _deliver(entry, results, arrays, out if isinstance(out, list | tuple) else [out])
        return out
    context = arrays[0].context if arrays else getattr(attributes, "ctx", None) or current_context()
    stype = result_stype(entry, [array.stype for array in arrays], attributes)
    outputs = [_wrapped(result, _edge_to_inputs(result, arrays, entry), context, stype) for result in results]
    return outputs[0] if len(outputs) == 1 else outputs


def _results(entry: Operator, arrays: Sequence[Handle], attributes: Attributes, in_place: bool) -> list[Tensor]:
    """The inputs' tensors end with this call, so that a result can then be written to their memory without a copy."""
    mutated, lazy = entry.mutated(attributes), updates_lazily(entry, [array.stype for array in arrays], attributes)
    with writable([array for i, array in enumerate(arrays) if i in mutated]) as cells, GradientMode(modes.recording):
        inputs = [cells.pop(0) if i in mutated else array.tensor for i, array in enumerate(arrays)]
        before = [x.detach() for x in inputs if lazy]
        results = entry(inputs, attributes, training=modes.training, in_place=in_place)
        return keep_absent_rows(before, inputs, results) if lazy else results


def _attributes_from(out: Handle, entry: Operator, given: dict[str, Any]) -> dict[str, Any]:
    """The attributes that an operator without inputs takes from its `out`."""
    offered = {"shape": out.shape, "dtype": out.dtype, "ctx": out.context}
    return {name: value for name, value in offered.items() if name in entry.attributes and given.get(name) is None}


def _in_order(entry: Operator, named: dict[str, Handle], wanted: Sequence[str]) -> list[Handle]:
    if entry.variadic:
        return list(named.values())
    # As in MXNet, an input that is left out lets the later ones move up.
    if len(named) < len(wanted):
        raise MXNetError(f"{entry.name} needs the inputs {', '.join(wanted)}, and has {', '.join(named)}.")
    return [named[name] for name in entry.inputs if name in named]


@contextmanager
def writable(arrays: Sequence[Handle]) -> Iterator[list[Tensor]]:
    """A cell for each array. What the block writes to it shows in the array, also if that is a view."""
    cells = [array.cell if array._is_whole else Tensor(array.tensor) for array in arrays]
    yield list(cells)
    for array, cell in zip(arrays, cells, strict=True):
        if not array._is_whole:
            array.write(cell)


def _deliver(entry: Operator, results: Sequence[Tensor], arrays: Sequence[Handle], targets: Sequence[Any]) -> None:
    if not all(isinstance(target, Handle) for target in targets):
        raise TypeError(f"{entry.name}: out is an NDArray or a list of them.")
    if [result.spec for result in results] != [target._spec for target in targets]:
        made = ", ".join(str(result.spec) for result in results)
        raise MXNetError(f"{entry.name} gives {made}, but out is {', '.join(str(x._spec) for x in targets)}.")
    edges = [_edge_to_inputs(result, arrays, entry) for result in results]
    for target, result, edge in zip(targets, results, edges, strict=True):
        target._assign(result, edge)


def function_of(entry: Operator, name: str) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return invoke(entry, args, kwargs)

    call.__module__ = "corundum.mxnet.ndarray"
    return public_function(entry, name, call, Handle._classes["default"], "out", "name")


def functions(prefix: str = "") -> dict[str, Any]:
    """The operators of `mx.nd`, or of one of its parts such as "linalg", as functions of arrays."""
    return {name: function_of(entry, name) for name, entry in namespace(prefix).items()}
