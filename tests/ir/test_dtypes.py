import itertools

import numpy as np
import pytest

from corundum.ir import dtypes as d
from corundum.ir.errors import DeviceError, DTypeError, ShapeError
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Add


@pytest.mark.parametrize("family", [[*d.INTEGER[:-1], d.bool_], [d.float16, d.float32, d.float64]])
def test_promotion_within_a_kind_is_numpy_s(family):
    for a, b in itertools.product(family, repeat=2):
        assert d.promote(a, b) == np.promote_types(a, b)


def test_promotion_across_kinds():
    assert d.promote(d.int64, d.float16) == d.float16
    assert d.promote(d.bfloat16, d.float16) == d.float32
    assert [d.promote_number(d.int8, number) for number in (True, 3, 0.5)] == [d.int8, d.int8, d.float32]
    with pytest.raises(DTypeError, match="int64 and uint64"):
        d.promote(d.int64, d.uint64)


def test_names_of_dtypes():
    assert [d.as_dtype(like) for like in (float, int, "bfloat16", np.float64, ">i2")] == [
        d.float32,
        d.int64,
        d.bfloat16,
        d.float64,
        d.int16,
    ]
    for like in (np.complex64, "nonsense", object):
        with pytest.raises(DTypeError, match="not one of corundum's dtypes"):
            d.as_dtype(like)


def test_a_mismatch_names_the_operation_and_both_operands():
    with pytest.raises(ShapeError, match=r"add of float32\[2, 3\] and float32\[4\]"):
        Add().specs([Spec((2, 3), d.float32), Spec((4,), d.float32)])
    with pytest.raises(DeviceError, match=r"add: float32\[2\] is on cpu but float32\[2\] is on cuda"):
        Add().specs([Spec((2,), d.float32), Spec((2,), d.float32, "cuda")])
