import gc
import re
from unittest import mock

import pytest

import corundum as cr
from corundum.compiler import pipeline
from corundum.compiler.verifier import InvalidGraphError
from corundum.ir.graph import Graph


def plan():
    return cr.compile(lambda x: cr.nn.functional.softmax(x, 1)).blueprint(cr.ones((3, 4)))


def test_the_graph_is_dumped_after_each_pass(monkeypatch, capsys):
    monkeypatch.setenv("CORUNDUM_DUMP_GRAPHS", "1")
    plan()
    dumps = dict(re.findall(r"# After (.*?)\n(.*?)\n\n", capsys.readouterr().err, re.DOTALL))
    assert list(dumps)[:2] == ["tracing", "eliminate_common_subexpressions"]
    assert "= softmax(%0, axis=1)" in dumps["tracing"]
    assert "softmax" not in dumps["decompose"]
    assert re.search(r"\ncompute group( %\d+){5,} stores %\d+$", dumps["fuse and schedule"])


def test_by_default_nothing_is_dumped_or_verified(monkeypatch, capsys):
    monkeypatch.delenv("CORUNDUM_DUMP_GRAPHS", raising=False)
    monkeypatch.setattr(pipeline, "always_verify", False)
    with mock.patch.object(pipeline, "verify_graph") as verify:
        plan()
    assert not verify.called
    assert not capsys.readouterr().err


@pytest.mark.parametrize("enabled", [True, False])
def test_the_garbage_collector_pauses_and_is_left_as_it_was_even_by_a_failure(enabled, monkeypatch, request):
    def failing(_):
        raise ValueError(f"collecting: {gc.isenabled()}")

    request.addfinalizer(gc.enable)
    monkeypatch.setattr(pipeline, "simplify", failing)
    gc.enable() if enabled else gc.disable()
    with pytest.raises(ValueError, match="collecting: False"):
        plan()
    assert gc.isenabled() == enabled


def test_the_tests_catch_a_pass_that_breaks_the_graph(monkeypatch):
    monkeypatch.setattr(pipeline, "fold_batch_norm", lambda graph: Graph(graph.inputs, [], graph.outputs))
    with pytest.raises(InvalidGraphError, match="After fold_batch_norm: Output 0 uses a value before its definition"):
        plan()
