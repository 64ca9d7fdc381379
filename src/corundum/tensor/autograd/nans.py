"""The checks of `debug.detect_nans`, which follow each eager operation and each gradient rule."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from corundum.compiler.backend import Storage
from corundum.ir.dtypes import is_floating
from corundum.ir.primitive import Kind, Primitive
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.source_location import SourceLocation, user_location
from corundum.tensor.autograd.tape import GradNode, TensorLike


def check_operation(primitive: Primitive, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
    computes = primitive.kind is not Kind.VIEW and not isinstance(primitive, Copy)
    if computes and any(map(_has_nan, outputs)):
        raise _error(primitive.name, user_location(), {f"Operand {i}": storage for i, storage in enumerate(inputs)})


def check_gradient(node: GradNode, grads: Sequence[TensorLike | None], results: Iterable[TensorLike]) -> None:
    if any(_has_nan(result._data) for result in results):
        given = {f"The gradient of its result {i}": grad._data for i, grad in enumerate(grads) if grad is not None}
        raise _error(f"The gradient of {node.name}", node.location or user_location(), given)


def _has_nan(storage: Storage) -> bool:
    return is_floating(storage.spec.dtype) and bool(np.isnan(storage.numpy()).any())


def _error(what: str, location: SourceLocation | None, operands: dict[str, Any]) -> FloatingPointError:
    problem = (
        "was given a NaN, which no checked operation made" if any(map(_has_nan, operands.values())) else "made a NaN"
    )
    where = [] if location is None else [str(location)]
    described = [f"{name}: {_summary(storage)}" for name, storage in operands.items()]
    return FloatingPointError("\n".join([f"{what} {problem}.", *where, *described]))


def _summary(storage: Storage) -> str:
    values = storage.numpy().astype(np.float64)
    numbers = values[~np.isnan(values)]
    span = f", from {numbers.min():.6g} to {numbers.max():.6g}" if numbers.size else ""
    return f"{storage.spec}{span}" + f", NaN in {values.size - numbers.size} of {values.size}" * (
        numbers.size < values.size
    )
