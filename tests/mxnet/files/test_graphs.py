import json

import numpy as np
import pytest

import corundum as cr
from corundum import mxnet as mx
from mxnet_models import perceptron


def node(op, name, *inputs, **fields):
    return {"op": op, "name": name, "inputs": [[number, 0] for number in inputs], **fields}


def graph(*nodes, **fields):
    return mx.sym.load_json(json.dumps({"nodes": [node("null", "data"), *nodes], "heads": [[len(nodes), 0]], **fields}))


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_attributes_of_every_age_and_old_names(key):
    symbol = graph(
        node("_PlusScalar", "more", 0, **{key: {"scalar": "2"}}),
        node("_Maximum", "most", 0, 1),
        node("_Plus", "sum", 2, 0),
    )
    assert symbol.eval(data=mx.nd.array([1, 5]))[0].asnumpy().tolist() == [4, 12]


def test_the_old_softmax_is_a_loss_head():
    assert graph(node("null", "label"), node("Softmax", "out", 0, 1)).infer_shape(data=(4, 3))[0] == [(4, 3), (4,)]


def test_an_old_batch_norm_gets_its_moving_statistics():
    symbol = graph(node("null", "g"), node("null", "b"), node("BatchNorm", "bn", 0, 1, 2, param={"eps": "2e-05"}))
    assert symbol.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert symbol.infer_shape(data=(2, 5, 3))[2] == [(5,), (5,)]


def test_old_notes_reach_the_weights():
    dense = node(
        "FullyConnected", "fc", 0, 1, param={"num_hidden": "2", "no_bias": "True"}, attr={"weight_lr_mult": "3"}
    )
    assert graph(node("null", "w", attr={"wd_mult": "0"}), dense).attr_dict()["w"] == {
        "lr_mult": "3",
        "__lr_mult__": "3",
        "wd_mult": "0",
        "__wd_mult__": "0",
    }


@pytest.mark.parametrize(
    ("key", "extra", "size"), [("param", {}, 3), ("param", {"global_pool": "False"}, 2), ("attr", {}, 2)]
)
def test_pooling_from_before_july_2016_rounds_up_even_when_saved_again(key, extra, size):
    symbol = graph(node("Pooling", "pool", 0, **{key: {"kernel": "(3L, 3L)", "stride": "(2,2)", **extra}}))
    assert mx.sym.load_json(symbol.tojson()).infer_shape(data=(1, 1, 6, 6))[1] == [(1, 1, size, size)]


def test_argmax_once_took_minus_one_for_all_axes():
    argmax = node("argmax", "best", 0, attr={"axis": "-1"})
    assert graph(argmax).infer_shape(data=(4, 3))[1] == [(1,)]
    assert graph(argmax, attrs={"mxnet_version": ["int", 905]}).infer_shape(data=(4, 3))[1] == [(4,)]


def test_unknown_operators_are_listed_together():
    nodes = (
        node("WarpCTC", "a", 0),
        node("Plugin", "b", 1),
        node("Plugin", "c", 2),
        node("Custom", "d", 3, attrs={"op_type": "rois"}),
    )
    with pytest.raises(cr.FormatError, match=r"(?s)WarpCTC \(node 'a'\).*Plugin \(node 'b' and 1 more\).*'rois'"):
        graph(*nodes)


def test_attributes_are_never_evaluated(tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(cr.FormatError, match=r"node 1 \('r'\): Reshape: shape must be a tuple"):
        graph(node("Reshape", "r", 0, attrs={"shape": code}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (node("relu", "r", 1), "reads node 1, but only 1 come before"),
        (node("relu", "r"), "takes 1 inputs, not 0"),
        (node("relu", "r", 0, 0), "takes 1 inputs, not 2"),
        (node("FullyConnected", "r", 0, 0, 0), "needs a value for num_hidden"),
        (node("relu", "r") | {"inputs": [[0, 2]]}, "output 2 of 'data', which has 1"),
        (node("relu", "r") | {"inputs": [0]}, "not a pair"),
        (node("relu", "r", 0, attrs=[]), "must map names"),
        ({"name": "r"}, 'needs an "op"'),
        (node("relu", "r", 0, attrs={"a": [[1]]}), "must map names"),
        (node("relu", "r" * 1025, 0), "1,025 characters"),
        (node("relu", "\ud800", 0), "not valid Unicode"),
        (node("_split_v2", "r", 0, attrs={"sections": 2**40}), "up to 65,536 outputs"),
        (node("multi_sgd_update", "r", 0, attrs={"lrs": 1, "wds": 1, "num_weights": 2**40}), "up to 65,536 outputs"),
        (node("split", "r", 0, attrs={"num_outputs": -1}), "outputs, not -1"),
        (node("reset_arrays", "r", 0, attrs={"num_arrays": 2**80}), "too few inputs"),
    ],
    ids=[
        *("cycle", "few", "many", "attribute", "output", "pair", "attrs", "op"),
        *("nested", "long", "surrogate", "sections", "weights", "negative", "states"),
    ],
)
def test_a_damaged_node_is_named(broken, message):
    with pytest.raises(mx.MXNetError, match=f"node 1.*{message}") as caught:
        graph(broken)
    assert isinstance(caught.value, cr.FormatError)


def test_a_small_graph_cannot_have_millions_of_outputs():
    with pytest.raises(cr.FormatError, match="node 2.*far more outputs"):
        graph(*[node("split", "parts", 0, attrs={"num_outputs": 60_000})] * 100)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("null", "label"), node("CTCLoss", "loss", 0, 1)], "needs a label"),
        ([node("null", "x", attrs={"__shape__": "(1, 2)0"})], "declares the shape"),
    ],
    ids=["labels", "shape"],
)
def test_a_graph_that_is_no_model_is_refused(nodes, message, tmp_path):
    mx.model.save_checkpoint(tmp_path / "model", 0, graph(*nodes), {}, {})
    with pytest.raises(cr.FormatError, match=message):
        mx.load(tmp_path / "model")


@pytest.mark.parametrize("text", ["", "[]", '{"nodes": [', '{"nodes": [], "heads": []}', "[" * 100_000], ids=range(5))
def test_other_text_is_no_graph(text):
    with pytest.raises(cr.FormatError, match="not an MXNet graph"):
        mx.sym.load_json(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_that_windows_saved_loads(encoding, tmp_path):
    (tmp_path / "graph.json").write_text(perceptron().tojson(), encoding, newline="\r\n")
    assert mx.sym.load(tmp_path / "graph.json").tojson() == perceptron().tojson()


def test_a_graph_5000_nodes_deep_loads_and_runs(tmp_path):
    symbol = graph(*(node("_plus_scalar", f"step{i}", i, attrs={"scalar": "1"}) for i in range(5000)))
    assert symbol.infer_shape(data=(2,))[1] == [(2,)]
    mx.model.save_checkpoint(tmp_path / "deep", 0, symbol(data=mx.sym.var("x")), {}, {})
    assert mx.load(tmp_path / "deep")(cr.asarray(np.zeros(2, np.float32))).tolist() == [5000, 5000]
