"""`run.py`, with its installer replaced by a list."""

import importlib.util
import sys

import pytest

from corundum import cli, wording
from darknet_files import RECORDINGS
from pages import ROOT

CFG = str(RECORDINGS / "pj_classifier.cfg")


class StartedAgainError(Exception):
    pass


@pytest.fixture
def run(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("run", ROOT / "run.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def become(arguments):
        raise StartedAgainError(arguments)

    module.steps, module.real_show = [], module.show
    module.show, module.become, module.is_inside = module.steps.append, become, lambda: True
    module.PYTHON, module.STAMP = tmp_path / "python", tmp_path / "stamp"
    module.PYTHON.touch()
    monkeypatch.setattr(wording, "installer", wording.installer)
    monkeypatch.chdir(ROOT)
    return module


def test_each_extra_is_installed_once(run):
    for extras in [], ["plot"], [], ["plot", "hub"], ["hub"]:
        run.main(["install", *extras])
    assert [step[-1] for step in run.steps] == [".", ".[plot]", ".[hub]"]
    with pytest.raises(SystemExit, match="no extra plots"):
        run.main(["install", "plots"])


def test_a_command_gets_the_extra_that_it_lacks_and_tries_only_once_more(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    arguments = ["convert", CFG, str(tmp_path / "net.onnx")]
    with pytest.raises(StartedAgainError) as again:
        run.main(arguments)
    assert (run.steps[-1][-1], again.value.args[0][1:]) == (".[onnx]", arguments)
    with pytest.raises(SystemExit):
        run.main(arguments)
    assert "python3 run.py install onnx" in capsys.readouterr().err


def test_without_it_the_advice_is_pip(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(SystemExit):
        cli.main(["convert", CFG, str(tmp_path / "net.onnx")])
    assert 'pip install ".[onnx]"' in capsys.readouterr().err


def test_a_long_step_shows_that_it_is_going_and_leaves_standard_output_alone(run, capfd):
    run.PATIENCE = 0.02
    run.real_show([sys.executable, "-c", "import time; print('Collecting'); time.sleep(0.1)"])
    out, err = capfd.readouterr()
    assert not out
    assert "Collecting" in err
    assert "Still installing" in err
