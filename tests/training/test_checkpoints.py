import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.training import plots
from runs import X, Y, assert_same_run, run

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "available", lambda: False)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    result = run(folder)
    assert result.epoch < len(result.history) < 6, "early stopping must have a part in this run"
    assert cr.load(folder / "checkpoint.safetensors")["scaler"]["scale"] < 2**16, "and so must the loss scale"
    return folder


class CrashError(Exception):
    pass


def at(step, action):
    def before_step(number):
        if number == step:
            action()

    return before_step


def crash():
    raise CrashError


@contextmanager
def started(*arguments):
    """A process that runs `runs.py`."""
    command = [sys.executable, Path(__file__).parents[1] / "runs.py", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("step", [0, 1, 4, 5, 6, 13])
@pytest.mark.parametrize("seconds", [1e-9, 300])
def test_a_run_resumes_bit_for_bit_from_any_step(whole, tmp_path, step, seconds):
    with pytest.raises(CrashError):
        run(tmp_path, at(step, crash), checkpoint_seconds=seconds)
    steps = []
    run(tmp_path, steps.append, resume=True, first_seed=0 if step < 5 else 1)
    assert steps[0] == (step if seconds < 1 else step // 5 * 5)
    assert_same_run(tmp_path, whole)


def test_a_scheduler_resumes(tmp_path):
    def train(out, **options):
        cr.manual_seed(0)
        model = nn.Linear(6, 3)
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=6)
        cr.fit(model, (X, Y), epochs=3, optimizer=optimizer, schedule=schedule, out=tmp_path / out, **options)

    train("whole")
    train("parts", callbacks=[lambda _: True])
    train("parts", resume=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@posix
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_saves_first(whole, tmp_path, number, status):
    with started(tmp_path, "wait", 7) as process:
        assert process.stdout.readline() == "waiting\n"
        with pytest.raises(cr.CorundumError, match="Another run is writing"):
            run(tmp_path, resume=True)
        process.send_signal(number)
        process.send_signal(number)  # As `timeout` does.
        (tmp_path / "go").touch()
        _, err = process.communicate(timeout=120)
    assert process.returncode == status
    assert "after batch 3 of epoch 2" in err
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, whole)


@posix
def test_a_killed_run_resumes_wherever_it_was(whole, tmp_path):
    checkpoint = tmp_path / "checkpoint.safetensors"
    for delay in (0.002, 0.011):
        with started(tmp_path, "save", "always") as process:
            assert all(process.stdout.readline() for _ in range(4))
            time.sleep(delay)
        assert cr.load(checkpoint)["position"]
    (tmp_path / ".0123456789abcdef.tmp").write_bytes(checkpoint.read_bytes()[:99])
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, whole)
    assert not list(tmp_path.glob("*.tmp"))


@posix
def test_a_full_disk_leaves_the_last_checkpoint_whole(whole, tmp_path):
    with started(tmp_path, "fill", 12) as process:
        _, err = process.communicate(timeout=120)
    assert "checkpoint.safetensors could not be written: File too large" in err
    assert "The last good checkpoint, from after epoch 2" in err
    assert not list(tmp_path.glob("*.tmp"))
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, whole)


def test_the_programs_own_handler_is_called_and_put_back(tmp_path):
    saved = []
    handler = lambda *_: saved.append((tmp_path / "checkpoint.safetensors").exists())  # noqa: E731
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(SystemExit):
            run(tmp_path, at(2, lambda: signal.raise_signal(signal.SIGTERM)))
    finally:
        assert signal.signal(signal.SIGTERM, previous) is handler
    assert saved == [True]


def test_a_finished_run_only_writes_its_results_again(whole, tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes((whole / "checkpoint.safetensors").read_bytes())
    run(tmp_path, lambda _: crash(), resume=True)
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize("seconds", [1e-9, 300])
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, seconds):
    def train(**options):
        cr.manual_seed(0)
        model = nn.Linear(6, 3)
        return cr.fit(model, (X, Y), epochs=3, out=tmp_path, checkpoint_seconds=seconds, **options)

    def schedule(done):
        return 1 if done < 0.5 else 1e40

    with pytest.raises(ArithmeticError, match=r"in epoch 2.*learning rate lower than 1e\+10.*last good checkpoint"):
        train(lr=1e10, schedule=schedule)
    assert np.isfinite(cr.load(tmp_path / "checkpoint.safetensors")["model"]["weight"].numpy()).all()
    assert [json.loads(line)["epoch"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()] == [1]
    assert not (tmp_path / "model.safetensors").exists()
    assert train(lr=1e-40, schedule=schedule, resume=True).epoch == 3


def test_a_run_can_be_extended(tmp_path, caplog):
    first = run(tmp_path, epochs=2, patience=None).history
    assert run(tmp_path, epochs=3, patience=None, resume=True).history[:-1] == first
    assert "epochs was 2, and is now 3" in caplog.text
    with pytest.raises(cr.CorundumError, match="has reached epoch 3"):
        run(tmp_path, epochs=2, patience=None, resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "holds checkpoint.safetensors, model.safetensors, metrics.jsonl"),
        ({"resume": True, "batch_size": 8}, "batch_size was 16, and is now 8"),
        ({"resume": True, "seed": 4, "patience": 1}, "seed was 0, and is now 4; patience was 2, and is now 1"),
        ({"resume": True, "precision": "float32"}, "precision was float16"),
        ({"resume": True, "validation": 0.5}, "the number of samples was"),
        ({"resume": True, "model": nn.Linear(6, 3)}, "model was Sequential, and is now Linear"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_run_is_refused_and_changes_nothing(whole, options, message):
    before = {path: path.read_bytes() for path in whole.iterdir()}
    with pytest.raises(cr.CorundumError, match=message):
        run(whole, **options)
    assert {path: path.read_bytes() for path in whole.iterdir()} == before


def test_a_run_resumes_with_the_clipping_that_a_nan_suggests(tmp_path, caplog):
    cr.fit(nn.Linear(6, 3), (X, Y), epochs=1, out=tmp_path)
    assert cr.fit(nn.Linear(6, 3), (X, Y), epochs=2, clip=1, out=tmp_path, resume=True).epoch == 2
    assert "clip was None, and is now 1" in caplog.text


def test_other_samples_are_noticed(tmp_path):
    cr.fit(nn.Linear(6, 3), (X, Y), epochs=1, out=tmp_path)
    with pytest.raises(cr.CorundumError, match="the samples, or their augmentation, are not the same"):
        cr.fit(nn.Linear(6, 3), (X, Y[::-1]), epochs=1, out=tmp_path, resume=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: content[:-2000] + bytes([content[-2000] ^ 1]) + content[-1999:], "match its checksum"),
        (lambda content: content.replace(b'"checkpoint_version":"1"', b'"checkpoint_version":"2"'), "is damaged"),
        (lambda content: content.replace(b"checkpoint_version", b"checkpoint_vErsion"), "no checkpoint"),
        (lambda content: content.replace(b"position", b"pOsition"), "is damaged"),
        (lambda content: content.replace(b'"epoch": 2', b'"epoch": 1'), "is damaged"),
    ],
)
def test_a_damaged_checkpoint_is_named(whole, tmp_path, damage, message):
    (tmp_path / "checkpoint.safetensors").write_bytes(damage((whole / "checkpoint.safetensors").read_bytes()))
    with pytest.raises(cr.FormatError, match=message):
        run(tmp_path, resume=True)


def flip(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize("lose", [flip, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_run_goes_on_from_the_previous_checkpoint_if_the_last_is_lost(whole, tmp_path, caplog, lose):
    with pytest.raises(CrashError):
        run(tmp_path, at(12, crash))
    for _ in range(2):  # The damaged one must not take the place of the good one.
        lose(tmp_path / "checkpoint.safetensors")
        steps = []
        run(tmp_path, steps.append, resume=True, callbacks=[lambda _: True])
        assert steps == [5, 6, 7, 8, 9]
    assert "The run goes on from the checkpoint before it" in caplog.text
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, whole)


def test_two_damaged_checkpoints_are_both_named(tmp_path):
    run(tmp_path, epochs=2)
    for path in tmp_path.glob("checkpoint*"):
        flip(path)
    with pytest.raises(cr.FormatError, match=r"checkpoint.safetensors does not .* no better: .*checkpoint.previous"):
        run(tmp_path, epochs=2, resume=True)


def test_a_newer_checkpoint_is_not_taken_for_a_damaged_one(tmp_path):
    run(tmp_path, epochs=2)
    cr.save({}, tmp_path / "checkpoint.safetensors", metadata={"checkpoint_version": "2"})
    with pytest.raises(cr.FormatError, match="version 2 of"):
        run(tmp_path, epochs=2, resume=True)


def test_an_overwritten_run_leaves_no_checkpoint_to_fall_back_on(tmp_path):
    run(tmp_path, epochs=2)
    run(tmp_path, epochs=1, overwrite=True)
    assert [path.name for path in tmp_path.glob("checkpoint*")] == ["checkpoint.safetensors"]


def test_a_file_of_weights_is_no_checkpoint(whole, tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes((whole / "model.safetensors").read_bytes())
    with pytest.raises(cr.FormatError, match="no checkpoint"):
        run(tmp_path, resume=True)
