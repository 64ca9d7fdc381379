import numpy as np
import pytest

import corundum as cr
from commands import DARKNET, assert_fails
from corundum import nn
from corundum.cli import libraries
from corundum.cli.models import open_model
from corundum.native.loading import Context
from libraries import runs_libraries

pytestmark = runs_libraries
DENSE = DARKNET / "pj_dense_v1.cfg"
QUICK = "--target", "avx2", "--lengths", "batch=2"


def write_onnx(shape, axes):
    cr.onnx.export(nn.ReLU(), np.zeros(shape, np.float32), "model.onnx", dynamic_axes={"input": axes})


def test_a_darknet_model_gives_what_darknet_gave(corundum, folder):
    record = np.load(DENSE.with_suffix(".npz"))
    result = corundum("convert", DENSE, "libdense.so", "--target", "avx2", "--lengths", f"batch={len(record['x'])}")
    assert (result.code, result.err) == (0, "")
    assert "The largest difference in its avx2 code is" in result.out
    assert sorted(path.name for path in folder.iterdir()) == ["libdense.h", "libdense.packed", "libdense.so"]
    with Context(folder / "libdense.so") as context:
        np.testing.assert_allclose(context.run([record["x"]])[0], record["out0"], atol=1e-5)


def test_an_onnx_files_batch_and_sequence_vary_by_default(corundum, folder, monkeypatch):
    monkeypatch.setattr(libraries, "MOST_SAMPLES", 1)
    monkeypatch.setattr(libraries, "MOST_STEPS", 2)
    write_onnx((2, 3, 4), {0: "time", 1: "batch"})
    result = corundum("convert", "model.onnx", "model.o", "--target", "avx2")
    assert result.out.startswith("takes input: float32[time, batch, 4]\ngives output: float32[?, 1, 4]\n")
    assert "time is 1 to 2\nbatch is 1\n" in result.out


@pytest.mark.parametrize(("name", "steps_vary"), [("pj_lstm.cfg", True), ("pj_rnn.cfg", False)])
def test_the_steps_vary_unless_a_layer_is_unrolled(name, steps_vary):
    ((steps, batch, _),) = open_model(DARKNET / name, None, []).named_axes()
    assert (steps, batch) == ((1, "steps", steps_vary), (1, "batch", True))


def test_an_images_sides_must_be_given(corundum, folder):
    write_onnx((2, 3, 4, 4), {0: "batch", 2: "side", 3: "side"})
    assert_fails(corundum("convert", "model.onnx", "model.so"), "does not say the length of side")
    assert "[batch, 3, 5, 5]" in corundum("convert", "model.onnx", "a.so", "--input-shape", "2,3,5,5", *QUICK).out


def test_a_wrong_result_writes_nothing(corundum, folder, monkeypatch):
    write_onnx((2, 3), {0: "batch"})
    monkeypatch.setattr(Context, "run", lambda _, inputs: [inputs[0] + 1])
    assert "Nothing was written" in corundum("convert", "model.onnx", "model.so", *QUICK).err
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.so", "--lengths", "batch=8..2"], "not an axis and its lengths"),
        (["a.so", "--lengths", "time=8"], "has no axis 'time'"),
        (["a.so", "--dynamic"], "a library needs limits"),
        (["a.so", "--target", "avx2", "--target", "aarch64"], "not for both"),
        (["a.onnx", "--target", "avx2"], "for a library"),
        (["old.so"], "old.h exists"),
    ],
)
def test_mistakes(corundum, folder, arguments, message):
    (folder / "old.h").write_text("mine")
    assert_fails(corundum("convert", DENSE, *arguments), message)
