"""Deep Diamond's costs: one number from a network's output, after its last activation, and a target of that shape."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_tensor
from corundum.nn.functional.losses import l1_loss, mse_loss
from corundum.ops import where
from corundum.primitives.elementwise.transcendental import Log
from corundum.tensor import Tensor
from corundum.tensor.precision import loss_dtype

Formula: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def _quadratic(output: Tensor, target: Tensor) -> Tensor:
    return mse_loss(output, target) * 0.5


def _crossentropy(output: Tensor, target: Tensor) -> Tensor:
    a = output.astype(compute_dtype(output.dtype))
    y, tiny = target.astype(a.dtype), float(np.finfo(a.dtype).smallest_normal)
    # An output that has underflowed keeps a finite cost. 1.0000001 - a is split, as float32 cannot hold that number.
    terms = y * Log()(where(a < tiny, tiny, a)) + (1 - y) * Log()(1 - a + 1e-7)
    return (-terms.sum() / (a.shape[0] if a.ndim else 1)).astype(loss_dtype(output.dtype))


_FORMULAS: dict[str, Formula] = {"quadratic": _quadratic, "mean-absolute": l1_loss, "crossentropy": _crossentropy}


def cost_formula(who: str, kind: str | Formula) -> Formula:
    if callable(kind):
        return kind
    require_choice(who, "kind, unless it is a function,", kind, _FORMULAS)
    return _FORMULAS[kind]


def cost(output: Tensor, target: Tensor, kind: str | Formula = "quadratic") -> Tensor:
    """For outputs `a` and targets `y`, with `E` elements in a batch of `N`:

    - "quadratic": `sum((a - y)²) / 2E`
    - "mean-absolute": `sum(|a - y|) / E`
    - "crossentropy", of probabilities: `-sum(y log(a) + (1 - y) log(1.0000001 - a)) / N`
    - a function: `kind(a, y)`, which must give one number
    """
    formula = cost_formula("cost", kind)
    require_floating("cost", output)
    require_tensor("cost", target)
    if output.shape != target.shape:
        raise ShapeError(f"cost: the output {output.spec} and the target {target.spec} must have the same shape.")
    result = formula(output, target)
    if not isinstance(result, Tensor) or result.shape:
        given = result.spec if isinstance(result, Tensor) else type(result).__name__
        raise ShapeError(f"cost: the function must return a tensor with no axes, such as a sum, not {given}.")
    return result
