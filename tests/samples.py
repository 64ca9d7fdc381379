"""Every primitive, with operands drawn for each of its samples."""

import importlib
import pkgutil

import numpy as np
import pytest

import corundum as cr
import corundum.primitives
from corundum.ir.dtypes import (
    HALF_PRECISION,
    bfloat16,
    bool_,
    compute_dtype,
    float16,
    float32,
    float64,
    int8,
    int64,
    is_floating,
    uint32,
)
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec

DTYPES = (float32, float64, float16, bfloat16, int64, int8, uint32, bool_)


def final_classes():
    names = [module.name for module in pkgutil.walk_packages(corundum.primitives.__path__, "corundum.primitives.")]
    for module in [importlib.import_module(name) for name in names]:  # All first: a subclass may be in a later one.
        for item in vars(module).values():
            own = isinstance(item, type) and issubclass(item, Primitive) and item.__module__ == module.__name__
            if own and (not item.__subclasses__() or {"decompose", "samples"} <= vars(item).keys()):
                yield item


PRIMITIVES = list(final_classes())


def draw(sample, dtype, primitive):
    generator, arrays = np.random.default_rng(0), []
    for operand in sample.operands:
        own = operand.dtype or dtype
        values = generator.uniform(operand.low, operand.high, operand.shape)
        if own == bool_:
            values = values > (operand.low + operand.high) / 2
        elif not is_floating(own):
            values = np.floor(np.abs(values) if own.kind == "u" else values).astype(int64)
        arrays.append(np.asarray(values).astype(own))
    if dtype in HALF_PRECISION:  # Some primitives take their parameters in the working dtype.
        for wide in range(len(arrays), 0, -1):
            mixed = arrays[:wide] + [array.astype(compute_dtype(array.dtype)) for array in arrays[wide:]]
            try:
                primitive.specs([Spec(array.shape, array.dtype) for array in mixed])
            except cr.DTypeError:
                continue
            return mixed
    return arrays


def cases(dtypes, first_only=()):
    """Each dtype in `first_only` meets only a primitive's first sample, as each case compiles a kernel."""
    for kind in PRIMITIVES:
        for dtype in [dtype for dtype in dtypes if dtype in kind.dtypes] or ([kind.dtypes[0]] if first_only else []):
            for number, sample in enumerate(kind.samples[: 1 if dtype in first_only and kind.name != "cast" else None]):
                primitive = kind(**sample.parameters)
                yield pytest.param(primitive, draw(sample, dtype, primitive), id=f"{kind.name}-{number}-{dtype}")


def applying(primitive):
    # One more operand gives a primitive that has no input something to be applied to.
    return lambda first, *operands: first._apply(primitive, operands)
