"""Mixed precision: GEMMs in half precision, and what needs the range in float32. Each primitive says which it is."""

from collections.abc import Sequence
from typing import Any

from corundum.backends import gpu_index
from corundum.ir.dtypes import HALF_PRECISION, DType, as_dtype, bfloat16, compute_dtype, float32, float64
from corundum.ir.errors import DTypeError
from corundum.ir.primitive import Precision
from corundum.modes import AutocastMode, modes

_CONVERTIBLE = frozenset([*HALF_PRECISION, float32])


def autocast(device_type: str = "cpu", dtype: Any = None, enabled: bool = True) -> AutocastMode:
    """In this thread, let products give `dtype`, float16 or by default bfloat16, and sums and losses give float32.

    Parameters and their gradients keep their dtype, and float64 is left alone. `enabled=False` undoes an enclosing one.

    It is a context manager and a decorator. `@`, `Linear`, convolutions and attention give `dtype`. Losses, `sum`,
    `prod`, `softmax`, `log_softmax`, `exp`, `expm1`, `log`, `log1p` and general powers give float32. All else follows
    its inputs. `backward` uses the dtypes of the forward pass, wherever it is called.

    With a CPU's bfloat16 instructions, a product that gives bfloat16 may round its float32 weights to bfloat16, as
    PyTorch always does, and may take numbers below 1.2e-38 as zero. Other kernels read the weights as they are.
    """
    if not isinstance(device_type, str):
        raise TypeError(f"autocast takes a device first, not {device_type!r:.40}. Write autocast(dtype=...).")
    gpu_index(device_type)
    dtype = bfloat16 if dtype is None else as_dtype(dtype)
    if enabled and dtype not in HALF_PRECISION:
        raise DTypeError(f"autocast computes in float16 or bfloat16, not {dtype}. To turn it off, pass enabled=False.")
    return AutocastMode(dtype if enabled else None)


def is_autocast_enabled() -> bool:
    """Whether this thread is inside an `autocast` block that is enabled."""
    return modes.autocast is not None


def is_converted(*dtypes: DType) -> bool:
    """Whether autocast chooses the dtypes of a product of these, so that promoting them first would be wasted."""
    return modes.autocast is not None and _CONVERTIBLE.issuperset(dtypes)


def loss_dtype(prediction: DType) -> DType:
    """Under autocast a loss stays float32, as float16 could hold neither a large one nor its scaled gradient."""
    return prediction if modes.autocast is None else compute_dtype(prediction)


def converted(precision: Precision, half: DType, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands as a primitive of this precision takes them under autocast."""
    if precision is Precision.WIDE:
        return [x.astype(compute_dtype(x.dtype)) for x in operands]
    if any(x.dtype == float64 for x in operands):
        return operands
    return [
        x
        if x.dtype not in _CONVERTIBLE or (precision is Precision.MIXED and i and x.dtype == float32)
        else x.astype(half)
        for i, x in enumerate(operands)
    ]
