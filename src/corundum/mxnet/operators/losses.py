"""Losses. A loss *head* gives predictions, and in backward the gradient of its loss, whatever gradient it is given."""

from collections.abc import Callable, Mapping
from math import log, prod
from typing import Any, Literal, TypeAlias

from corundum import ops
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.operators.norms import moved, storing
from corundum.mxnet.registry import Attributes, operator
from corundum.nn import functional as F
from corundum.nn.functional.image_indexing import counting
from corundum.tensor import Function, Tensor

Normalization: TypeAlias = Literal["batch", "null", "valid"]

_LARGEST_CROSS_ENTROPY = -log(1e-8)


class _Head(Function):
    @staticmethod
    def forward(context: Any, data: Tensor, out: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
        context.rule = rule
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ops.broadcast_to(context.rule(grad).astype(grad.dtype), grad.shape), None, None


def _head(data: Tensor, out: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    """`out`, from which `data` gets `rule(the gradient of out)`."""
    return _Head.apply(data, out, rule)  # type: ignore[no-any-return]


def _at_least_one(counted: Tensor, like: Tensor) -> Tensor:
    return ops.maximum(ops.count_nonzero(counted), 1).astype(like.dtype)


def _class_label_shape(data: Shape, a: Attributes) -> Mapping[str, Shape]:
    return {"label": (data[0], prod(data[2:])) if a.multi_output else data[:-1]}


@operator("SoftmaxOutput", aliases=("Softmax",), shapes=_class_label_shape, mixed_dtypes=True)
def softmax_output(
    data: Tensor,
    label: Tensor,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Tensor:
    """The softmax of `data`, with the gradient of its cross-entropy to `label`: classes, or else probabilities.

    The classes lie along axis 1 with `multi_output`, along the last axis with `preserve_shape`, and otherwise fill
    each sample. With `out_grad` the gradient is multiplied by the output, which is what MXNet 1.9.1 does.
    """
    scores, label, (batch, *rest) = data.detach(), label.detach(), data.shape
    if multi_output:
        require(rest, "multi_output needs data with a batch and classes.")
        out, grid = F.softmax(scores, 1), (batch, rest[0], prod(rest[1:]))
        shapes = [(batch, grid[2]), (batch, *rest[1:]), (batch, 1, *rest[1:])]
    elif preserve_shape:
        out, grid, shapes = F.softmax(scores, -1), (prod(data.shape[:-1]), data.shape[-1], 1), [data.shape[:-1]]
    else:
        grid, shapes = (batch, prod(rest), 1), [data.shape[:-1], (batch,)]
        out = F.softmax(scores.reshape(grid[:2]), 1).reshape(data.shape)
    require(label.shape in (data.shape, *shapes), f"the label must have the shape {shapes[0]}, or that of the data.")

    def from_classes() -> Tensor:
        rows, classes, positions = grid
        require(label.size == rows * positions, "there must be one label for each softmax. Is preserve_shape missing?")
        given, chances = (
            label.astype(int64).reshape(rows, 1, positions),
            out.astype(compute_dtype(out.dtype)).reshape(grid),
        )
        smoothing, valid = 0 if multi_output else smooth_alpha, given != int(ignore_label)
        others = chances - smoothing / max(classes - 1, 1) if smoothing else chances
        errors = ops.where(counting(chances, 1) == given, chances - (1 - smoothing), others)
        errors = ops.where(valid, errors, 0) if use_ignore else errors
        if normalization == "valid":
            return (errors * (grad_scale / _at_least_one(valid, errors))).reshape(data.shape)
        return (errors * (grad_scale / positions / (rows if normalization == "batch" else 1))).reshape(data.shape)

    def gradient(_: Tensor) -> Tensor:
        errors = (out - label.astype(out.dtype)) * grad_scale if label.shape == data.shape else from_classes()
        return errors * out if out_grad else errors

    return _head(data, out, gradient)


def _regression_label_shape(data: Shape, attributes: Attributes) -> Mapping[str, Shape]:
    return {"label": data[:1] if data[1:] == (1,) else data}


def _regression(data: Tensor, out: Tensor, label: Tensor, scale: float, slope: Callable[[Tensor], Tensor]) -> Tensor:
    fits = len(label) == len(data) and label.size == data.size
    require(fits, "the label must have as many samples as the data, and as many values in each.")
    target = label.detach().reshape(data.shape)
    return _head(data, out, lambda _: slope(out - target) * (scale / max(prod(data.shape[1:]), 1)))


@operator("LinearRegressionOutput", shapes=_regression_label_shape)
def linear_regression_output(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
    """`data`, with the gradient `(data - label) * grad_scale`, divided by the number of values in a sample."""
    return _regression(data, data.detach(), label, grad_scale, ops.positive)


@operator("LogisticRegressionOutput", shapes=_regression_label_shape)
def logistic_regression_output(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
    """`sigmoid(data)`, with the gradient of its binary cross-entropy, divided by the number of values in a sample."""
    return _regression(data, F.sigmoid(data.detach()), label, grad_scale, ops.positive)


@operator("MAERegressionOutput", shapes=_regression_label_shape)
def absolute_regression_output(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
    """`data`, with the gradient `sign(data - label) * grad_scale`, divided by the number of values in a sample."""
    return _regression(data, data.detach(), label, grad_scale, ops.sign)


@operator("SVMOutput", shapes=lambda data, a: {"label": data[:-1]})
def svm_output(
    data: Tensor,
    label: Tensor,
    *,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Tensor:
    """`data`, with the gradient of each class's hinge loss against the rest. It is squared, unless `use_linear`."""
    require(data.ndim > 1 and label.shape == data.shape[:-1], f"the label must have the shape {data.shape[:-1]}.")
    scores, classes = data.detach(), label.detach().astype(int64)[..., None]

    def gradient(_: Tensor) -> Tensor:
        side = ops.equal(counting(scores, scores.ndim - 1), classes).astype(scores.dtype) * 2 - 1
        shortfall = F.relu(margin - side * scores)
        return (ops.sign(shortfall) if use_linear else 2 * shortfall) * side * -regularization_coefficient

    return _head(data, scores, gradient)


@operator("MakeLoss")
def scaled_loss(
    data: Tensor, *, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: Normalization = "null"
) -> Tensor:
    """`data`, as a loss: its gradient is `grad_scale`, divided by the rows or by the values above `valid_thresh`."""
    losses = data.detach()

    def gradient(_: Tensor) -> Tensor:
        scale = ops.full((), grad_scale, dtype=compute_dtype(losses.dtype), device=losses.device)
        if normalization == "valid":
            return scale / _at_least_one(losses > valid_thresh, scale)
        return scale / prod(losses.shape[:-1]) if normalization == "batch" else scale

    return _head(data, losses, gradient)


@operator("make_loss", output_names=("loss",))
def make_loss(data: Tensor) -> Tensor:
    """`data`, as a loss: its gradient is one."""
    return scaled_loss(data)


@operator("IdentityAttachKLSparseReg", mutates=("moving_avg",), shapes=lambda data, a: {"moving_avg": data[-1:]})
def sparseness_penalty(
    data: Tensor, moving_avg: Tensor, *, sparseness_target: float = 0.1, penalty: float = 0.001, momentum: float = 0.9
) -> Tensor:
    """`data`, which lies between 0 and 1. Its gradient gains a pull of each unit's moving mean toward the target."""
    require(moving_avg.shape == data.shape[-1:], f"moving_avg must have the shape {data.shape[-1:]}.")
    if not data.requires_grad:
        return data
    average = moved(moving_avg, data.detach().reshape(-1, data.shape[-1]).mean(0), momentum)
    pull = ((1 - sparseness_target) / (1 - average) - sparseness_target / average) * penalty
    return storing(_head(data, data.detach(), lambda grad: grad + pull), (moving_avg, average))


@operator("softmax_cross_entropy", shapes=lambda data, a: {"label": data[:1]})
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    """The sum over the batch of `-log(softmax(data)[label])`, in which a probability counts as at least 1e-8."""
    require(data.ndim == 2 and label.shape == data.shape[:1], "it takes [batch, classes] and [batch].")
    losses = F.cross_entropy(data, label.detach().astype(int64), reduction="none")
    return (losses - F.relu(losses.detach() - _LARGEST_CROSS_ENTROPY)).sum().astype(data.dtype)


@operator(
    "CTCLoss",
    aliases=("ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"),
    uses=lambda a: {"data_lengths": a.use_data_lengths, "label_lengths": a.use_label_lengths},
    shapes=lambda data, a: {"data_lengths": data[1:2], "label_lengths": data[1:2]},
    output_names=("output0",),
    mixed_dtypes=True,
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """Each sample's connectionist temporal classification loss, from raw scores `[steps, batch, classes]`.

    The labels are `[batch, longest]`, padded with 0 if the blank is the first class and with -1 if it is the last.
    Labels that cannot fit their steps cost nothing.
    """
    fits = data.ndim == 3 and label.ndim == 2 and len(label) == data.shape[1]
    require(fits, "it takes [steps, batch, classes] and [batch, longest].")
    (steps, batch, classes), labels = data.shape, label.detach().astype(int64)
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    if data_lengths is None:
        data_lengths = ops.full((batch,), steps, device=data.device)
    if label_lengths is None:
        label_lengths = ops.where(labels == padding, counting(labels, 1), labels.shape[1]).min(1)
    used, counts = (each.detach().astype(int64) for each in (data_lengths, label_lengths))
    return F.ctc_loss(F.log_softmax(data, 2), labels, used, counts, blank, "none", zero_infinity=True).astype(
        data.dtype
    )
