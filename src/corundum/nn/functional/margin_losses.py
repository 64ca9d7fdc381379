"""Losses that keep scores or embeddings a margin apart."""

from collections.abc import Callable
from functools import partial, reduce

from corundum.checks import require_choice
from corundum.ir.dtypes import DType, compute_dtype, promote
from corundum.ir.errors import ShapeError
from corundum.ir.spec import broadcast
from corundum.nn.arguments import require_shape, require_tensor
from corundum.nn.functional.activations import logsigmoid, relu
from corundum.nn.functional.distances import pairwise_distance
from corundum.nn.functional.image_indexing import counting
from corundum.nn.functional.losses import REDUCTIONS, reduced
from corundum.ops import minimum, sqrt, where
from corundum.primitives.distributions import PickClass
from corundum.primitives.shape.indexing import CheckIndices
from corundum.tensor import Tensor

Distance = Callable[[Tensor, Tensor], Tensor]


def _widened(who: str, reduction: str, *inputs: Tensor) -> tuple[DType, list[Tensor]]:
    """The dtype of the loss, and the inputs in the one that it is worked out in."""
    require_choice(who, "reduction", reduction, REDUCTIONS)
    for x in inputs:
        require_tensor(who, x)
    dtype = reduce(promote, (x._floating().dtype for x in inputs))
    return dtype, [x.astype(compute_dtype(dtype)) for x in inputs]


def _require_alike(who: str, *tensors: Tensor) -> None:
    """A column against a vector would broadcast to a matrix, which is never meant."""
    for x in tensors:
        require_tensor(who, x)
    if len({x.ndim for x in tensors}) > 1 or broadcast(*(x.shape for x in tensors)) is None:
        given = " and ".join(str(x.spec) for x in tensors)
        raise ShapeError(f"{who} of {given}: they must have the same number of axes, and broadcast.")


def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    dtype, (x,) = _widened("soft_margin_loss", reduction, input)
    require_tensor("soft_margin_loss", target)
    if broadcast(x.shape, target.shape) != x.shape:
        raise ShapeError(f"soft_margin_loss: the target {target.spec} does not broadcast to the input {input.spec}.")
    return reduced(-logsigmoid(x * target.astype(x.dtype)), reduction, dtype)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`. The target is 1 where `input1` should be larger, or else -1."""
    dtype, (x, y) = _widened("margin_ranking_loss", reduction, input1, input2)
    _require_alike("margin_ranking_loss", input1, input2, target)
    return reduced((margin - target.astype(x.dtype) * (x - y)).clip(0), reduction, dtype)


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """The distance `input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    dtype, (x,) = _widened("hinge_embedding_loss", reduction, input)
    require_tensor("hinge_embedding_loss", target)
    return reduced(where(target != 1, (margin - x).clip(0), 0) + where(target != -1, x, 0), reduction, dtype)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cosine` of two rows where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    dtype, (x, y) = _widened(who := "cosine_embedding_loss", reduction, input1, input2)
    _require_alike(who, input1, input2)
    require_tensor(who, target)
    if x.ndim not in (1, 2) or target.ndim != x.ndim - 1:
        raise ShapeError(f"{who} takes vectors or matrices with a target for each row, not {x.spec} and {target.spec}.")
    cosine = (x * y).sum(-1) / sqrt(((x * x).sum(-1) + 1e-12) * ((y * y).sum(-1) + 1e-12))
    return reduced(where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clip(0), 0)), reduction, dtype)


def require_margin(who: str, margin: float) -> None:
    if not margin > 0:
        raise ValueError(f"{who}: margin must be positive, and is {margin}.")


def triplet_losses(inputs: list[Tensor], distance: Distance, margin: float, swap: bool) -> Tensor:
    anchor, positive, negative = inputs
    apart = distance(anchor, negative)
    apart = minimum(apart, distance(positive, negative)) if swap else apart
    return (margin + distance(anchor, positive) - apart).clip(0)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, where `d` is `pairwise_distance`.

    With `swap`, `d(positive, negative)` takes the place of the last term where it is smaller.
    """
    dtype, inputs = _widened(who := "triplet_margin_loss", reduction, anchor, positive, negative)
    require_margin(who, margin)
    _require_alike(who, anchor, positive, negative)
    return reduced(triplet_losses(inputs, partial(pairwise_distance, p=p, eps=eps), margin, swap), reduction, dtype)


def require_power(who: str, p: int) -> None:
    if p not in (1, 2):
        raise ValueError(f"{who}: p must be 1 or 2, not {p!r}.")


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - input[label] + input[i]) ** p`, summed over the other classes and divided by the count of all.

    `input` is `[batch, classes]` or `[classes]`, and `weight` has a factor for each label.
    """
    dtype, (x,) = _widened(who := "multi_margin_loss", reduction, input)
    require_power(who, p)
    require_tensor(who, target)
    rows, classes = (1, 1, *x.shape)[-2:]
    if x.ndim > 2 or target.ndim > 1 or target.size != rows or not classes:
        raise ShapeError(f"{who} takes [batch, classes] with a label for each row, not {x.spec} and {target.spec}.")
    require_shape(who, "the class weights", weight, (classes,))
    scores, labels = x.reshape(rows, classes), CheckIndices(classes, labels=True)(target).reshape(rows)
    excess = relu(margin - PickClass()(scores, labels)[:, None] + scores) ** p
    losses = where(counting(scores, 1) == labels[:, None], 0, excess).mean(1)
    return reduced((losses if weight is None else losses * weight[labels]).reshape(target.shape), reduction, dtype)
