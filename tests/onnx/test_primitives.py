"""Every primitive, on its own samples, either agrees in ONNX Runtime or is refused by name."""

import numpy as np
import pytest

import corundum as cr
from corundum.ir.dtypes import bfloat16, bool_, float32, int8, int64, uint32
from corundum.ir.primitive import Kind
from corundum.ir.spec import Spec
from exports import Applying, Exported, assert_agree
from samples import applying, cases

OPAQUE_WITH_RULES = {
    *("attention", "concat", "convolution", "correlate", "cumulative_sum", "mat_mul", "max_pool", "recurrence"),
    *("region_sum", "scatter", "sort", "spread", "sum_pool", "sum_unpool", "suppress", "take", "top_k"),
    *("transposed_convolution", "update_slice", "check_indices", "check_lengths", "binary_scores"),
    *("quantize_rows", "quantized_convolution", "quantized_mat_mul", "weight_only_mat_mul"),
}


def may_be_refused(primitive):
    for_training = any(getattr(primitive, name, False) for name in ("dropout", "saves_gates"))
    has_no_rule = (
        primitive.kind in (Kind.OPAQUE, Kind.CHECK, Kind.COLLECTIVE) and primitive.name not in OPAQUE_WITH_RULES
    )
    return for_training or has_no_rule or primitive.name in ("nextafter", "random")


@pytest.mark.parametrize(("primitive", "arrays"), list(cases((float32, int64, int8, uint32, bool_), (int8, uint32))))
def test_it_agrees_or_is_refused_by_name(primitive, arrays, tmp_path):
    module, inputs = Applying(applying(primitive)), [np.zeros((), float32), *arrays]
    expected = primitive.compute(arrays, primitive.specs([Spec(array.shape, array.dtype) for array in arrays]))
    if expected[0].dtype == bfloat16:  # ONNX Runtime cannot hand it to NumPy.
        module, expected = Applying(lambda _, x: primitive(x).astype(float32)), [expected[0].astype(float32)]
    try:
        exported = Exported(module, inputs, tmp_path, dynamic_axes={})
    except cr.onnx.ExportError as error:
        if not (may_be_refused(primitive) and f"The primitive {primitive.name} cannot be exported" in str(error)):
            raise
        assert not list(tmp_path.iterdir())
    else:
        assert_agree(exported(*inputs), expected, 2e-5)
