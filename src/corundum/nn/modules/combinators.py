"""Layers that only route tensors. Between them, several tensors travel as a tuple."""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

from corundum.checks import count
from corundum.ir.dtypes import as_dtype
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import span
from corundum.nn.arguments import lengths, require_tensor
from corundum.nn.module import Module
from corundum.nn.modules.containers import Ordered
from corundum.ops import concat
from corundum.primitives.operators import normalize_axis
from corundum.primitives.shape.views import slice_along
from corundum.tensor import Tensor


def _unpacked(inputs: tuple[Any, ...]) -> Sequence[Any]:
    """Several inputs, whether they came as arguments or in one tuple."""
    return inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs


def _tensors(who: str, inputs: tuple[Any, ...]) -> Sequence[Tensor]:
    parts = _unpacked(inputs)
    if not parts:
        raise ShapeError(f"{who} needs at least one tensor.")
    for part in parts:
        require_tensor(who, part)
    return parts


class Identity(Module):
    """Returns its input itself. It takes any arguments, so that it can stand in for another layer's class."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        require_tensor("Flatten", input)
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits the axis `dim` into axes of `unflattened_size`, in which one length may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, lengths("Unflatten", "unflattened_size", unflattened_size, least=-1)

    def forward(self, input: Tensor) -> Tensor:
        require_tensor("Unflatten", input)
        axis = normalize_axis(self.dim, input.ndim)
        return input.reshape((*input.shape[:axis], *self.unflattened_size, *input.shape[axis + 1 :]))


class Branch(Module):
    """Cuts a tensor along `dim` into consecutive pieces of the lengths `sizes`."""

    def __init__(self, sizes: Sequence[int], dim: int = 0) -> None:
        super().__init__()
        if not isinstance(sizes, Sequence) or not sizes:
            raise ValueError(f"Branch: sizes lists the length of each piece, and cannot be {sizes!r}.")
        self.sizes, self.dim = lengths("Branch", "sizes", sizes), dim

    def forward(self, input: Tensor) -> tuple[Tensor, ...]:
        require_tensor("Branch", input)
        axis = normalize_axis(self.dim, input.ndim)
        if sum(self.sizes) != input.shape[axis]:
            raise ShapeError(
                f"The pieces add up to {sum(self.sizes)}, but axis {axis} of {input.spec} has {input.shape[axis]}."
            )
        edges = pairwise(accumulate(self.sizes, initial=0))
        return tuple(slice_along(input.shape, axis, span(start, stop))(input) for start, stop in edges)


class Split(Module):
    """Hands the whole tensor to `n` consumers, without a copy. Its gradient is the sum of theirs."""

    def __init__(self, n: int) -> None:
        super().__init__()
        self.n = count("Split", "n", n)

    def forward(self, input: Any) -> tuple[Any, ...]:
        return (input,) * self.n


class Concat(Module):
    """Joins tensors along `dim`. The result has `dtype`, or else that of the first of them."""

    def __init__(self, dim: int = 0, dtype: Any = None) -> None:
        super().__init__()
        self.dim, self.dtype = dim, None if dtype is None else as_dtype(dtype)

    def forward(self, *inputs: Any) -> Tensor:
        parts = _tensors("Concat", inputs)
        dtype = parts[0].dtype if self.dtype is None else self.dtype
        return concat([part.astype(dtype) for part in parts], axis=self.dim)


class Sum(Module):
    """Adds tensors of one shape."""

    def forward(self, *inputs: Any) -> Tensor:
        parts = _tensors("Sum", inputs)
        if any(part.shape != parts[0].shape for part in parts):
            raise ShapeError(f"The shapes of {' and '.join(str(part.spec) for part in parts)} must be the same.")
        return reduce(operator.add, parts)


class Parallel(Ordered):
    """Applies its first module to the first input, its second to the second, and so on."""

    def __init__(self, *modules: Module) -> None:
        super().__init__()
        self.extend(modules)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        parts, layers = _unpacked(inputs), self._entries()
        if len(parts) != len(layers):
            raise ShapeError(
                f"{len(layers)} modules need as many inputs, not {len(parts)}. "
                f"To give one tensor to all of them, put Split({len(layers)}) first."
            )
        return tuple(layer(part) for layer, part in zip(layers, parts, strict=True))
