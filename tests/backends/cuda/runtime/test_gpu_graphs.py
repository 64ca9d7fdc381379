"""Replaying a step as a graph: moving addresses, failed checks, host steps, and what a call costs."""

import gc
from itertools import pairwise

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.backends.cuda.runtime import staging
from corundum.nn.functional import cross_entropy


class Training:
    def __init__(self, device):
        cr.manual_seed(0)
        self.device, self.model = device, nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 5)).to(device)
        model, optimizer = self.model, optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)

        def step(x, labels):
            optimizer.zero_grad()
            loss = cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        self.optimizer, self.step = optimizer, step if device == "cpu" else cr.compile(step)

    def batch(self, seed):
        generator = np.random.default_rng(seed)
        arrays = generator.standard_normal((8, 12), np.float32), generator.integers(5, size=8)
        return [cr.asarray(array, device=self.device) for array in arrays]

    def run(self, seeds):
        batches = [self.batch(seed) for seed in seeds]  # All alive at once, so each has its own address.
        return [self.step(*batch) for batch in batches]

    def state(self):
        parameters = list(self.model.parameters())
        moments = [moment for parameter in parameters for moment in self.optimizer.state[parameter].values()]
        return [x.numpy().copy() for x in (*parameters, *(parameter.grad for parameter in parameters), *moments)]


def assert_alike(there, here):
    for actual, expected in zip(there, here, strict=True):
        np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-4, atol=1e-6)


def test_batches_results_and_snapshots_may_lie_anywhere(gpu):
    found = []
    for training in (Training(gpu), Training("cpu")):
        losses, snapshots = training.run(range(5)), []
        for seed in range(4):
            snapshots += training.model.state_dict().values()  # So the next step cannot write in place.
            training.optimizer.param_groups[0]["lr"] /= 2
            losses += training.run([seed, seed + 1])
        found.append([*losses, *snapshots, *training.state()])
    assert_alike(*found)


def test_the_updates_of_many_tensors_share_a_launch_and_stay_in_place(gpu):
    @cr.compile
    def update(xs):
        for x, y in pairwise(xs):  # Each reads what the next overwrites.
            x += y
        for x in others:
            x *= 3

    lengths = (1028, 5000, 2048, 1024, 9000)
    xs, others = (
        [cr.asarray(np.full(n, i, np.float32), device=gpu) for i, n in enumerate(each, 1)]
        for each in ([7] * 3, lengths)
    )
    addresses = [x._data.address for x in (*xs, *others)]
    for _ in range(3):
        update(xs)
    assert [np.unique(x.numpy()).tolist() for x in (*xs, *others)] == [[16], [11], [3], [27], [54], [81], [108], [135]]
    assert [x._data.address for x in (*xs, *others)] == addresses
    assert update.blueprint().kernels == 3


def test_a_settled_step_is_one_graph_between_two_copies(emulated):
    training = Training("cuda")
    kept = training.run(range(5))
    batch = training.batch(9)
    emulated.calls.clear()
    kept.append(training.step(*batch))
    del emulated.calls["cuMemAlloc"]
    expected = {
        "cuLaunchKernel": 2,
        "cuGraphLaunch": 1,
        "cuEventSynchronize": 1,
        "cuCtxPushCurrent": 1,
        "cuCtxPopCurrent": 1,
    }
    assert emulated.calls == expected
    assert emulated.pending(cr.cuda.stream()) >= training.step.blueprint().kernels - 1  # Only the check has been run.
    stages = len(training.step.blueprint()._executable._staging._stages)
    assert stages == 5  # The images, the labels, the loss, and the two gradients that a library writes.


def test_a_buffer_that_seldom_moves_gets_a_new_graph_and_no_stage(emulated, monkeypatch):
    monkeypatch.setattr(staging, "MOVE_WINDOW", 3)
    training = Training("cuda")
    training.run(range(8))
    gc.collect()
    cr.cuda.synchronize()
    graphs, emulated.calls["cuGraphInstantiate"] = emulated.graphs, 0
    snapshots = []
    for _ in range(2):
        snapshots.append(training.model.state_dict())
        training.run(range(5))
    assert (emulated.calls["cuGraphInstantiate"], emulated.graphs) == (2, graphs)
    assert len(training.step.blueprint()._executable._staging._stages) == 5


@pytest.mark.parametrize("steps_before", [1, 6], ids=["launched", "replayed"])
def test_a_bad_label_raises_and_changes_nothing(gpu, steps_before):
    training, reference = Training(gpu), Training("cpu")
    training.run(range(steps_before))
    before, (x, labels) = training.state(), training.batch(0)
    labels[3] = 5
    with pytest.raises(IndexError, match="Class label 5 is out of range for 5 classes"):
        training.step(x, labels)
    for now, then in zip(training.state(), before, strict=True):
        np.testing.assert_array_equal(now, then)
    assert_alike(training.run([7, 8]), reference.run([*range(steps_before), 7, 8])[-2:])


def test_host_steps_stand_between_graphs_and_are_listed(gpu, capsys):
    @cr.compile
    def function(x, index):
        picked = (x * 2)[index]
        return cr.linalg.inv(picked + 9 * cr.eye(3, device=x.device)).sum(0) + 1

    x = np.random.default_rng(0).standard_normal((4, 3), np.float32)
    results = [function(cr.asarray(x + i, device=gpu), cr.asarray([0, 3, 1], device=gpu)) for i in range(5)]
    assert_alike(results, [np.linalg.inv((x + i)[[0, 3, 1]] * 2 + 9 * np.eye(3)).sum(0) + 1 for i in range(5)])
    assert "host step: " in function.blueprint().explain()
    with pytest.raises(IndexError, match="Index 4"):
        function(cr.asarray(x, device=gpu), cr.asarray([0, 4, 1], device=gpu))


def test_a_profile_times_each_kernel_and_touches_no_tensor(gpu, capsys):
    training = Training(gpu)
    training.run([0])
    before, blueprint = training.state(), training.step.blueprint()
    profile = blueprint.profile(1)
    assert len(profile) == blueprint.kernels
    assert all(row.seconds > 0 for row in profile)
    assert_alike(training.state(), before)


def test_a_profile_gets_past_a_made_up_matrix(gpu, capsys):
    blueprint = cr.compile(cr.linalg.cholesky).blueprint(cr.eye(3, device=gpu))
    assert "cholesky" in str(blueprint.profile(1))


def test_what_is_prepared_once_follows_the_weights(gpu):
    weight, x = cr.ones(6, device=gpu), cr.ones((3, 6), device=gpu)
    function = cr.compile(lambda x: x * cr.exp(weight).sum())
    assert_alike([function(x)], [np.full((3, 6), 6 * np.e)])
    weight.zero_()
    assert_alike([function(x)], [np.full((3, 6), 6)])


def test_views_that_are_not_aligned_are_inputs_too(gpu):
    training, reference = Training(gpu), Training("cpu")
    pixels, labels = np.random.default_rng(0).standard_normal(200, np.float32), np.arange(20) % 5
    for each in (training, reference):
        x, y = (cr.asarray(array, device=each.device) for array in (pixels, labels))
        each.losses = [each.step(x[start : start + 96].reshape(8, 12), y[start : start + 8]) for start in range(7)]
    assert_alike(training.losses, reference.losses)
