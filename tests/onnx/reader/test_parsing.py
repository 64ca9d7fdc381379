"""Files that are damaged, unsupported, too large, or in several parts."""

import numpy as np
import onnx
import pytest

import corundum as cr
from corundum.onnx.reader import parsing, tensors
from corundum.onnx.reader.wire import Message, Span, encoded_field
from exports import assert_agree
from onnx_models import classifier, loaded, normal, one_node, proto, results

WEIGHT = normal(100)
PRODUCT = "(float[100] x) => (float[100] y) { y = Mul (x, w) }"


def external(folder, location, **entries):
    """The path of a model whose weight is said to be at `location`."""
    model = proto(PRODUCT, w=WEIGHT)
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_one_message_lists_all_that_is_unsupported(tmp_path):
    text = """(float[2] x, bool c) => (float[2] y) {
        a = ImageDecoder (x)
        b = Pad <mode = "other"> (a, x)
        d = Relu <slope = 1.0> (b)
        e = Cast <to = 17> (d)
        y = If (c) <then_branch = t () => (float[2] u) { u = com.microsoft.Rare (e) },
                    else_branch = f () => (float[2] v) { v = DFT (e) }>
    }"""
    with pytest.raises(cr.onnx.UnsupportedModelError) as caught:
        loaded(proto(text), tmp_path)
    assert str(caught.value).endswith(
        "model.onnx needs what corundum lacks: DFT; ImageDecoder; Pad with mode='other'; "
        "Relu with the attribute slope; com.microsoft.Rare; the type float8e4m3fn."
    )


@pytest.mark.parametrize("opset", [6, 99])
def test_an_unknown_opset_is_refused(tmp_path, opset):
    with pytest.raises(cr.onnx.UnsupportedModelError, match=f"opset {opset} of ONNX"):
        loaded(one_node("Relu", [WEIGHT], 1, opset), tmp_path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu (z)", "uses 'z', which nothing defines"),
        ("y = Relu (x) y = Neg (x)", "defines 'y' twice"),
        ("z = Relu (y) y = Neg (z)", "depends on its own result"),
        ("y = Add (x)", "Add node lacks its 'b'"),
        ("y = Concat (x, x)", "lacks its 'axis'"),
        ('y = Softmax <axis = "last"> (x)', "'axis' of a Softmax node has the wrong type"),
        ("y = Scan <num_scan_inputs = 1, body = b () => (float z) { z = Neg (x) }> (x)", "does not fit"),
    ],
)
def test_a_graph_that_makes_no_sense_is_a_format_error(tmp_path, nodes, message):
    with pytest.raises(cr.FormatError, match=f"model.onnx cannot be read as an ONNX model: .*{message}"):
        loaded(proto(f"(float[2] x) => (float[2] y) {{ {nodes} }}"), tmp_path)


def test_a_file_that_ends_early_or_is_no_model_is_a_format_error(tmp_path):
    model, path = classifier(), tmp_path / "model.onnx"
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for content in (*(whole[:end] for end in range(0, len(whole), 13)), b"<html></html>", bytes(99), b"\xff" * 99):
        path.write_bytes(content)
        with pytest.raises(cr.FormatError):
            cr.onnx.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(cr.FormatError, match="Git LFS"):
        cr.onnx.load(path)


@pytest.mark.parametrize("dims", [[2**40], [-1, -100], [1] * 99 + [100], [0, 2**62, 2**62]])
def test_a_shape_is_checked_before_memory_is_taken(tmp_path, dims):
    model = proto(PRODUCT, w=WEIGHT)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(cr.FormatError, match="the tensor 'w'"):
        loaded(model, tmp_path)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_elements_may_be_listed_as_numbers(tmp_path, dtype):
    values = (
        np.array([0, 1, -1, 127, -128, 2**40, -(2**63)]).astype(dtype) if "f" not in dtype else WEIGHT.astype(dtype)
    )
    model = proto("() => (y) { y = Identity (w) }")
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, values.shape, values.tolist()))
    with cr.debug.eager():
        assert_agree(results(loaded(model, tmp_path)), [values], 0)


def test_fields_are_written_as_they_are_read():
    content = b"".join(encoded_field(number, value) for number, value in [(1, -5), (1, 0), (1, 2**40), (20, b"text")])
    message = Message(content, Span(0, len(content)))
    assert (message.integers(1).tolist(), message.text(20)) == ([-5, 0, 2**40], "text")
    assert message.spliced([]) == content
    nested = Message(outer := encoded_field(3, encoded_field(2, bytes(200)) + content), Span(0, len(outer)))
    (inner,) = nested.message(3).spans(2)
    assert nested.spliced([(inner, b"new")]) == encoded_field(3, encoded_field(2, b"new") + content)


def nested_functions(depth, calls):
    header = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    bodies = [" ".join(f"y{k} = local.F{n + 1} (x)" for k in range(calls)) for n in range(depth)] + ["y0 = Neg (x)"]
    functions = "\n".join(f"{header} F{n} (x) => (y0) {{ {body} }}" for n, body in enumerate(bodies))
    return proto(f"(float[2] x) => (float[2] y) {{ y = local.F0 (x) }} {functions}")


def test_limits(tmp_path, monkeypatch):
    assert loaded(nested_functions(20, 1), tmp_path).inputs[0].name == "x"
    with pytest.raises(cr.FormatError, match="nested more than 32 deep"):
        loaded(nested_functions(40, 1), tmp_path)
    with pytest.raises(cr.FormatError, match="over 16 MiB when they are written out"):
        loaded(nested_functions(30, 3), tmp_path)
    monkeypatch.setattr(parsing, "MOST_NODES", 6)
    with pytest.raises(cr.FormatError, match="more than 6 nodes"):
        loaded(classifier(), tmp_path)


def test_external_data_is_read(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "data").write_bytes(b"odd" + WEIGHT.tobytes() + b"rest")
    module = cr.onnx.load(external(tmp_path, "inner/data", offset=3, length=400))
    assert np.array_equal(module.w.detach(), WEIGHT)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../other", {}, "outside its folder"),
        ("..\\other", {}, "outside its folder"),
        ("{folder}/other", {}, "outside its folder"),
        ("missing", {}, "not in its folder"),
        ("", {}, "not in its folder"),
        ("data", {"offset": 1}, "reaches past the end"),
        ("data", {"offset": -1}, "reaches past the end"),
        ("data", {"length": 396}, "has 396 bytes"),
        ("data", {"offset": "start"}, "not a number"),
    ],
)
def test_external_data_stays_in_its_folder_and_its_file(tmp_path, location, entries, message):
    path = external(tmp_path / "model", location.format(folder=tmp_path), **entries)
    for file in tmp_path / "other", path.with_name("data"):
        file.write_bytes(WEIGHT.tobytes())
    with pytest.raises(cr.FormatError, match=message):
        cr.onnx.load(path)


def test_a_link_may_lead_only_to_where_the_model_itself_lies(tmp_path):
    stored, snapshot = external(tmp_path / "blobs", "data"), tmp_path / "snapshot"
    for file in stored.with_name("hash"), tmp_path / "other":
        file.write_bytes(WEIGHT.tobytes())
    snapshot.mkdir()
    try:
        (snapshot / "model.onnx").symlink_to(stored)
    except OSError:
        pytest.skip("This account may make no links.")
    (snapshot / "data").symlink_to(stored.with_name("hash"))
    assert np.array_equal(cr.onnx.load(snapshot / "model.onnx").w.detach(), WEIGHT)
    (snapshot / "data").unlink()
    (snapshot / "data").symlink_to(tmp_path / "other")
    with pytest.raises(cr.FormatError, match="outside its folder"):
        cr.onnx.load(snapshot / "model.onnx")


def test_tensors_cannot_fill_the_memory_with_the_same_external_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_SPARE_BYTES", 0)
    (tmp_path / "data").write_bytes(WEIGHT.tobytes())
    model = onnx.load(external(tmp_path, "data"), load_external_data=False)
    for name in "abcd":
        model.graph.initializer.append(model.graph.initializer[0])
        model.graph.initializer[-1].name = name
    with pytest.raises(cr.FormatError, match="over 4 times as large"):
        loaded(model, tmp_path)
