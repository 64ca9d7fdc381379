import pytest

from corundum import mxnet as mx


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("mx.rnn.LSTMCell", "mx.gluon.rnn"),
        ("from corundum.mxnet.rnn import LSTMCell", "mx.gluon.rnn"),
        ("mx.mod.BucketingModule", "Gluon block"),
        ("from corundum.mxnet.test_utils import download", "Download the file yourself"),
        ("from corundum.mxnet.gluon.model_zoo import vision; vision.resnet18_v2", "load_parameters"),
        ("mx.nd.contrib.foreach", "in Python"),
        ("mx.gluon.nn.Conv2d", "Did you mean Conv2D?"),
        ("import corundum.mxnet.rtc", "docs/mxnet.md"),
    ],
)
def test_what_is_left_out_says_what_to_do(code, advice):
    with pytest.raises((AttributeError, ImportError), match=f"corundum has no mx.*{advice}"):
        exec(code, {"mx": mx})  # noqa: S102


def test_a_script_may_import_what_it_does_not_use():
    exec("from corundum.mxnet.contrib import text", names := {})  # noqa: S102
    assert not hasattr(names["text"], "vocab")
