"""Only a true log-softmax is replaced. ONNX's node tests check the digits that this keeps."""

import pytest

import corundum as cr
from onnx_models import assert_as_in_runtime, loaded, normal, proto


@pytest.mark.parametrize(
    ("settings", "minuend"), [("<axes = [0, -1]>", "x"), ("", "x"), ("<axes = [1], keepdims = 0>", "x"), ("", "powers")]
)
def test_the_result_stays_the_same(tmp_path, settings, minuend):
    model = proto(
        f"""(float[3, 3, 3] x) => (float[3, 3, 3] y, float[3, 3, 3] powers) {{
        powers = Exp (x)
        total = ReduceSum {settings} (powers)
        logarithm = Log (total)
        y = Sub ({minuend}, logarithm)
    }}""",
        11,
    )
    with cr.debug.eager():
        assert_as_in_runtime(loaded(model, tmp_path), model, normal(3, 3, 3))
