"""Reading and checking the arguments that several families of layers share. `who` names the layer or function."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from corundum.checks import count
from corundum.ir.dtypes import is_floating, promote
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.tensor import Tensor
from corundum.tensor.precision import is_converted
from corundum.tensor.replay.sites import replayed

Sizes: TypeAlias = int | Sequence[int]
"""One number for all the image axes, or one for each."""
Padding: TypeAlias = int | Sequence[int | Sequence[int]]
"""As `Sizes`, and an axis may also have a `(before, after)` pair."""

P = ParamSpec("P")
R = TypeVar("R")

_IMAGE_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def lengths(who: str, name: str, value: Sizes, least: int = 1) -> Shape:
    """A shape, which one number may stand for if it has one axis."""
    return tuple(count(who, name, length, least) for length in (value if isinstance(value, Sequence) else [value]))


def spread(who: str, name: str, value: Any, axes: int) -> tuple[Any, ...]:
    """One entry per image axis."""
    entries = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(entries) not in (1, axes):
        raise ValueError(f"{who}: {name} takes one entry for each of {axes} image axes, or one for all, not {value}.")
    return entries * (axes // len(entries))


def per_axis(who: str, name: str, value: Sizes, axes: int, least: int = 1) -> Shape:
    return tuple(count(who, name, entry, least) for entry in spread(who, name, value, axes))


def sides(who: str, padding: Padding, axes: int) -> tuple[Shape, Shape]:
    """The padding before each image axis, and the padding after each."""
    entries = spread(who, "padding", padding, axes)
    pairs = [entry if isinstance(entry, tuple | list) else (entry, entry) for entry in entries]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{who}: an axis takes one number or a (before, after) pair as its padding, not {padding}.")
    before, after = (lengths(who, "padding", side, least=0) for side in zip(*pairs, strict=True))
    return before, after


def require_tensor(who: str, x: Any) -> None:
    if not isinstance(x, Tensor):
        several = isinstance(x, tuple) and all(isinstance(part, Tensor) for part in x)
        advice = "Join several with Concat or Sum." if several else "Convert it with corundum.asarray."
        raise DTypeError(f"{who} takes a tensor, not a {type(x).__name__}. {advice}")


def require_floating(who: str, x: Tensor) -> None:
    require_tensor(who, x)
    if not is_floating(x.dtype):
        raise DTypeError(f"{who} takes floating-point numbers, not {x.spec}. Convert them with astype.")


def require_shape(who: str, name: str, x: Tensor | None, shape: Shape) -> None:
    if x is None:
        return
    require_tensor(who, x)
    if x.shape != shape:
        raise ShapeError(f"{who}: {name} must have the shape {list(shape)}, not {list(x.shape)}.")


def promoted(*tensors: Tensor) -> list[Tensor]:
    dtype = tensors[0].dtype
    for other in tensors[1:]:
        dtype = promote(dtype, other.dtype)
    return [tensor.astype(dtype) for tensor in tensors]


def factors(x: Tensor, weight: Tensor) -> list[Tensor]:
    """As `promoted`, for a matrix multiplication, whose dtypes may be autocast's to choose."""
    return [x, weight] if x.dtype == weight.dtype or is_converted(x.dtype, weight.dtype) else promoted(x, weight)


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """`vector` shaped to broadcast along axis 1 of `x`."""
    return vector.reshape(vector.shape + (1,) * (x.ndim - 2))


def for_images(function: Callable[Concatenate[Tensor, P], R], axes: int) -> Callable[Concatenate[Tensor, P], R]:
    """`function`, which takes batches of any images, for those with so many axes, in a batch or alone."""
    name = f"{function.__name__}{axes}d"

    @wraps(function)
    def specialised(input: Tensor, *arguments: P.args, **keywords: P.kwargs) -> Any:
        require_tensor(name, input)
        if input.ndim - axes not in (1, 2):
            layout = f"[batch, channels, {_IMAGE_AXES[axes]}]"
            raise ShapeError(f"{name} takes {layout}, with or without the batch axis, not {input.spec}.")
        if 0 in input.shape[-axes:]:
            raise ShapeError(f"{name} cannot take the empty images of {input.spec}.")
        if input.ndim == axes + 2:
            return function(input, *arguments, **keywords)
        out: Any = function(input.reshape((1, *input.shape)), *arguments, **keywords)
        if isinstance(out, tuple):
            return tuple(part.reshape(part.shape[1:]) for part in out)
        return out.reshape(out.shape[1:])

    specialised.__name__ = specialised.__qualname__ = name
    return cast(Callable[Concatenate[Tensor, P], R], replayed(specialised))
