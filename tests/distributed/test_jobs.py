"""Jobs of real ranks on this machine."""

import json
import signal

import numpy as np
import pytest

import corundum as cr


def weights(folder):
    return np.concatenate([np.asarray(x).ravel() for _, x in sorted(cr.load(folder / "model.safetensors").items())])


def figures(folder):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [[x["samples"], x["loss"], x["accuracy"], x["validation"]["loss"], x["validation"]["f1"]] for x in records]


@pytest.mark.parametrize(("ranks", "as_if_on"), [(2, "one host"), (2, "hosts"), (3, "one host"), (3, "hosts")])
def test_steps_of_a_users_own(launch, ranks, as_if_on):
    assert launch(ranks, "steps.py", as_if_on).succeed().count("passed") == ranks


def test_fit_gives_the_result_of_one_process_and_resumes_on_other_ranks_after_a_kill(launch, tmp_path):
    alone = launch(1, "fitting.py", "plain", "alone")
    code, output = launch(2, "fitting.py", "plain", "pair", "killed:SIGKILL").end()
    assert code
    assert (output.count("epoch 3/3  loss"), len(figures(tmp_path / "killed"))) == (1, 1), output
    assert launch(3, "fitting.py", "plain", "killed").succeed().count("epoch 1/3") == 0
    alone.succeed()
    for name in ("pair", "killed"):
        np.testing.assert_allclose(weights(tmp_path / name), weights(tmp_path / "alone"), atol=1e-6)
        np.testing.assert_allclose(figures(tmp_path / name), figures(tmp_path / "alone"), rtol=1e-6)


def test_a_signal_to_one_rank_saves_and_the_run_resumes_bit_for_bit(launch, tmp_path):
    output = launch(2, "fitting.py", "noisy", "whole", "cut:SIGTERM", "cut").succeed()
    assert (output.count("of epoch 2. Go on with"), output.count(f"exit {128 + signal.SIGTERM}")) == (1, 2)
    np.testing.assert_array_equal(weights(tmp_path / "cut"), weights(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("how", "others", "message"),
    [
        ("returns", "wait", "RankError: Rank 0 waits for the others at a barrier, but rank 1 has ended."),
        ("raises", "wait", "but rank 1 has ended (ValueError: no such sample)."),
        ("raises early", "wait", "ValueError: no such file"),
        ("raises", "sleep", "ValueError: no such sample"),
    ],
)
def test_a_rank_that_leaves_ends_the_job(launch, how, others, message):
    code, output = launch(2, "endings.py", how, others).end()
    assert code
    assert message in output
    assert "passed the barrier" not in output


def test_the_command_reports_once_and_saves_on_ctrl_c(launch, tmp_path):
    rows = np.random.default_rng(0).standard_normal((40, 3))
    np.savetxt(tmp_path / "table.csv", rows, delimiter=",", header="a,b,c", comments="")
    command = "corundum", "train", "--data", "table.csv", "--target", "c", "--out", "run", "--patience", 0
    job = launch(2, *command, "--epochs", 10**6)
    beginning = "".join(iter(lambda: "" if (line := job.stdout.readline()).startswith("epoch") else line, ""))
    assert (beginning.count("Training mlp"), beginning.count("2 ranks share each batch of 64")) == (1, 1)
    job.send_signal(signal.SIGINT)
    assert job.end()[1].count("Go on with --resume") == 1
    code, output = launch(2, *command).end()
    assert (code, output.count("Error: run holds checkpoint.safetensors")) == (1, 1)
