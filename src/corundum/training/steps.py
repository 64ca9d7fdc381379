"""The two compiled steps of `fit`: the training step and the evaluation step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from corundum import nn
from corundum.ir.dtypes import Array, DType, compute_dtype, float16, float64, int64, is_floating
from corundum.ir.errors import ShapeError
from corundum.nn.functional import cross_entropy, mse_loss
from corundum.nn.utils import clip_grad_norm_
from corundum.ops import argmax, asarray, moveaxis
from corundum.optim import Optimizer
from corundum.tensor import Tensor, autocast, enable_grad, no_grad
from corundum.training.dynamic_shapes import BatchStep
from corundum.training.ranks import Ranks
from corundum.training.scaling import GradScaler

Loss = Callable[[Any, Tensor], Tensor]


class EvalOutput(NamedTuple):
    """A batch's mean loss, and what the metrics compare: labels or regression values, with the samples along axis 0."""

    loss: Tensor
    predicted: Tensor | None = None
    true: Tensor | None = None
    classes: int = 0


class CompiledSteps:
    """Holds nothing but what the steps use: a number that changed here would have them traced again."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        loss: Loss | None,
        precision: DType | None,
        clip: float | None,
        ranks: Ranks,
    ) -> None:
        self.model, self.optimizer, self.loss = model, optimizer, loss
        self.precision, self.clip, self.ranks = precision, clip, ranks
        self.parameters = [x for group in optimizer.param_groups for x in group["params"] if x.requires_grad]
        self.device, self._dtype = self.parameters[0].device, self.parameters[0].dtype
        self.scaler = GradScaler(self.device, enabled=precision is not None and precision == float16)
        self._totals = [asarray(0, dtype=float64, device=self.device) for _ in range(3)]
        # Compiled for each instance, so that their traces end with the run.
        self._train_step, self._eval_step = BatchStep(self._update), BatchStep(self._evaluate)
        self.first_shapes: list[list[int]] = []
        """Those of the first batch of the run, which may have begun in another process."""

    @property
    def totals(self) -> Array:
        """The sums of the loss, correct labels and all labels. They stay on the device, so only reading them waits."""
        return self.ranks.sum(np.array([float(total) for total in self._totals]))

    @totals.setter
    def totals(self, values: Array) -> None:
        for total, value in zip(self._totals, values.tolist(), strict=True):
            total.fill_(value if self.ranks.is_leader else 0)

    def train_step(self, batch: Any, count: int, total: int) -> None:
        """One update. This rank has `count` of the batch's `total` samples."""
        with enable_grad():
            self._train_step(self.first_shapes, (count, total), self.to_device(batch))
        self.ranks.after_batch(total)

    def eval_step(self, batch: Any) -> EvalOutput:
        with no_grad():
            return self._eval_step(self.first_shapes, (), self.to_device(batch))

    def to_device(self, batch: Any) -> list[Tensor]:
        if not isinstance(batch, tuple | list) or len(batch) < 2 or not all(isinstance(x, Tensor) for x in batch):
            raise TypeError("fit: a sample is (input, target), or several inputs and a target, all made of numbers.")
        return [x.to(self.device) for x in batch]

    def _update(self, count: int, total: int, *batch: Tensor) -> None:
        self.optimizer.zero_grad()
        loss, predicted, true, classes = self._evaluate(*batch)
        self.scaler.scale(loss if count == total else loss * (count / total)).backward()
        self.ranks.sum_gradients(self.parameters, self.model, count / total)
        if self.clip is not None:
            self.scaler.unscale_(self.optimizer)
            clip_grad_norm_(self.parameters, self.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if count:
            losses, correct, labels = self._totals
            losses += loss.detach().astype(float64) * count
            if classes and predicted is not None and true is not None:
                correct += (predicted == true).astype(float64).sum()
                labels += (true >= 0).astype(float64).sum()

    def _evaluate(self, *batch: Tensor) -> EvalOutput:
        return self.forward(*batch)[1]

    def forward(self, *batch: Tensor) -> tuple[Any, EvalOutput]:
        """What the model gives, and how well that matches the targets."""
        # NumPy's floats are float64, and would make the whole step so.
        *inputs, targets = (x.astype(self._dtype) if is_floating(x.dtype) else x for x in batch)
        with autocast(self.device, self.precision, enabled=self.precision is not None):
            outputs = self.model(*inputs)
            own = None if self.loss is None else _scalar(self.loss(outputs, targets))
        return outputs, _compare(outputs, targets, own)


def _compare(outputs: Any, targets: Tensor, own: Tensor | None) -> EvalOutput:
    """`own` is the value of the user's loss, if there is one."""
    outputs = outputs.get("logits", outputs) if isinstance(outputs, dict) else outputs  # As transformers gives them.
    if isinstance(outputs, Tensor):
        outputs = outputs.astype(compute_dtype(outputs.dtype))
        if (scores := _scores(outputs, targets)) is not None:
            classes, labels = scores.shape[-1], targets.astype(int64).reshape(scores.shape[:-1])
            loss = cross_entropy(scores.reshape((-1, classes)), labels.reshape((-1,))) if own is None else own
            return EvalOutput(loss, argmax(scores.detach(), axis=-1), labels, classes)
        if is_floating(targets.dtype) and _squeezed(outputs) == _squeezed(targets):
            true = targets.astype(outputs.dtype).reshape(outputs.shape)
            return EvalOutput(mse_loss(outputs, true) if own is None else own, outputs.detach(), true)
    if own is None:
        given = outputs.spec if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        raise ShapeError(
            f"fit cannot choose a loss, as the model gives {given} and the targets are {targets.spec}. Classes "
            "need integer labels and a score for each of two or more; regression needs a float for each output. "
            "For anything else, pass loss=."
        )
    return EvalOutput(own)


def _scalar(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.size != 1:
        given = loss.spec if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise ShapeError(f"fit: loss must give one number as a tensor, the mean over the batch, not {given}.")
    return loss.reshape(())


def _squeezed(x: Tensor) -> list[int]:
    return [length for length in x.shape if length != 1]


def _scores(outputs: Tensor, targets: Tensor) -> Tensor | None:
    """The outputs with their classes last, if the targets are labels. Images have them second, and sequences last."""
    if is_floating(targets.dtype) or outputs.ndim < 2:
        return None
    for axis in (1, -1) if outputs.ndim > 3 else (-1, 1):
        scores = moveaxis(outputs, axis, -1)
        if scores.shape[-1] > 1 and targets.shape in (scores.shape[:-1], (*scores.shape[:-1], 1)):
            return scores
    return None
