"""What an operator gives, found on fake tensors, which have no values.

PyTorch's own rules take milliseconds on symbolic sizes, and guard choices that only concern its kernels, such as a
batch below 16 in a convolution. So the commonest operators have a shape rule here, and PyTorch sees plain sizes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from corundum.pytorch.graph import leaves_of, map_leaves
from corundum.pytorch.sizes import hint, is_fixed

Rule = Callable[[dict[str, Any]], list[Sequence[Any]] | None]
"""From the arguments by name to the shape of each result."""

_CPU = torch.device("cpu")
_KEEP_SHAPE = "batch_norm layer_norm group_norm rms_norm instance_norm dropout softmax log_softmax gelu silu relu6"


def fake(mode: FakeTensorMode, shape: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype) -> FakeTensor:
    return FakeTensor(mode, torch.empty_strided(shape, strides, dtype=dtype, device="meta"), _CPU)


def order_in_memory(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its axes from the outermost to the innermost."""
    shape, strides = map_leaves(hint, [tensor.shape, tensor.stride()])
    return tuple(sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def strides_in(order: Sequence[int], shape: Sequence[Any]) -> list[Any]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return strides


def bound(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All the arguments by name, in the schema's order."""
    declared = operator._schema.arguments
    return {x.name: args[i] if i < len(args) else kwargs.get(x.name, x.default_value) for i, x in enumerate(declared)}


def signature(value: Any) -> Any:
    """All that matters of an argument in the example, in a form that can be a key."""
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(map(hint, value.shape)), tuple(map(hint, value.stride()))
    if isinstance(value, list | tuple):
        return tuple(map(signature, value))
    return repr(hint(value))


def _same(given: dict[str, Any]) -> list[Sequence[Any]]:
    return [next(iter(given.values())).shape]


def _convolution(given: dict[str, Any]) -> list[Sequence[Any]] | None:
    x, weight = given["input"], given["weight"]
    if x.ndim != weight.ndim or isinstance(given["padding"], str):
        return None
    lengths = []
    for axis, (length, window) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        stride, padding, dilation = (given[name][axis % len(given[name])] for name in ("stride", "padding", "dilation"))
        lengths.append((length + 2 * padding - dilation * (window - 1) - 1) // stride + 1)
    return [(x.shape[0], weight.shape[0], *lengths)]


def _pooling(given: dict[str, Any]) -> list[Sequence[Any]] | None:
    """Along one axis, where PyTorch's own rule fixes the length."""
    (*others, length), (window,), (padding,), (dilation,) = (
        given["self"].shape,
        *(list(leaves_of(given[name])) for name in ("kernel_size", "padding", "dilation")),
    )
    stride = next(leaves_of(given["stride"]), window)
    span = length + 2 * padding - dilation * (window - 1) - 1
    return None if given["ceil_mode"] else [(*others, span // stride + 1)]


def _taken_along(given: dict[str, Any]) -> list[Sequence[Any]] | None:
    x, indices, axis = given["self"], given["indices"], given["dim"]
    if axis is None or x.ndim != indices.ndim:
        return None
    shape = list(x.shape)
    shape[axis] = 1
    return [torch.broadcast_shapes(shape, indices.shape)]


def _attention(given: dict[str, Any]) -> list[Sequence[Any]] | None:
    query, key, value = given["query"], given["key"], given["value"]
    batches = [x.shape[: -3 if given["enable_gqa"] else -2] for x in (query, key, value)]
    # A fixed length of one broadcasts where a symbolic one, which is one only in the example, would not.
    kinds = {tuple((hint(n), hint(n) == 1 and is_fixed(n)) for n in batch) for batch in batches}
    return [(*query.shape[:-1], value.shape[-1])] if len(kinds) == 1 else None


def _recurrence(given: dict[str, Any]) -> list[Sequence[Any]] | None:
    if "input" not in given:
        return None
    states = given["hx"] if isinstance(given["hx"], list | tuple) else [given["hx"]]
    width = states[0].shape[-1] * (2 if given["bidirectional"] else 1)
    return [(*given["input"].shape[:2], width), *(state.shape for state in states)]


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_KEEP_SHAPE.split(), _same),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrence),
    "linear": lambda given: [(*given["input"].shape[:-1], *given["weight"].shape[:-1])],
    "_native_batch_norm_legit_functional": lambda given: [given["input"].shape, *[given["running_mean"].shape] * 4],
    "max_pool1d": _pooling,
    "take_along_dim": _taken_along,
    "affine_grid_generator": lambda given: [(given["size"][0], *given["size"][2:], len(given["size"]) - 2)],
    "scaled_dot_product_attention": _attention,
}


class ShapeInference:
    def __init__(self, mode: FakeTensorMode) -> None:
        self.mode = mode
        self._layouts: dict[Any, list[Any] | None] = {}

    def results(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What `operator` gives for these fake tensors. A view shares the storage of its base."""
        tensors = [x for x in leaves_of([args, *kwargs.values()]) if isinstance(x, torch.Tensor)]
        unary = torch.Tag.pointwise in operator.tags and len(tensors) == 1 and args and tensors[0] is args[0]
        rule = _same if unary else _RULES.get(operator.overloadpacket.__name__)
        known = any(getattr(x, "constant", None) is not None for x in tensors)  # PyTorch then computes the values.
        if rule is None or known or (shapes := rule(bound(operator, args, kwargs))) is None:
            return self._call(operator, args, kwargs)
        key = operator, signature(args), *kwargs, signature(list(kwargs.values()))
        if key not in self._layouts:
            self._layouts[key] = self._plain_layouts(operator, args, kwargs)
        if (layouts := self._layouts[key]) is None:
            return args[0]
        results = [
            fake(self.mode, shape, strides if all(map(is_fixed, shape)) else strides_in(order, shape), dtype)
            for shape, (dtype, strides, order) in zip(shapes, layouts, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def _plain_layouts(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
        """None if the result is the first argument, as that of a dropout in evaluation is."""

        def plain(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                dtype, shape, strides = signature(value)
                return fake(self.mode, shape, strides, dtype)
            return hint(value)

        args = map_leaves(plain, args)
        result = self._call(operator, args, {name: map_leaves(plain, value) for name, value in kwargs.items()})
        return None if result is args[0] else [(x.dtype, x.stride(), order_in_memory(x)) for x in leaves_of(result)]

    def _call(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self.mode, enable_python_dispatcher():
            return operator(*args, **kwargs)
