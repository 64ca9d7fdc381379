import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.backends.cpu.backend import CpuBackend
from corundum.primitives.linalg.matmul import MatMul
from graphs import normal, planned, stages, with_stages_reversed


@pytest.fixture(autouse=True)
def many_threads():
    before = cr.get_num_threads()
    cr.set_num_threads(64)
    yield
    cr.set_num_threads(before)


def test_independent_launches_share_a_stage_and_their_users_wait():
    def step(a, b, c):
        return MatMul()(MatMul()(a, b), MatMul()(a, c))

    blueprint, _ = planned(step, *(normal(20, 20, seed=seed) for seed in range(3)), frozen=(1, 2))
    labels = [[each.label for each in stage] for stage in stages(blueprint._plan.instructions)]
    assert (labels[0], labels[-1]) == (["mat_mul", "mat_mul"], ["mat_mul"])


def trained(steps=2):
    """With batch norm, attention and Adam. It gives the weights' bytes, and the last blueprint."""
    cr.manual_seed(0)
    convolution = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 48, 3), nn.Flatten(2))
    model = nn.Sequential(convolution, nn.TransformerEncoderLayer(400, 4, 64, batch_first=True), nn.Linear(400, 5))
    optimizer = cr.optim.Adam(model.parameters())

    @cr.compile
    def step(x):
        optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        optimizer.step()

    for seed in range(steps):
        step(normal(12, 3, 24, 24, seed=seed))
    return [x.numpy().tobytes() for x in model.state_dict().values()], step.blueprint()


def test_a_plan_for_64_threads_gives_the_bits_of_one_thread_in_any_order(monkeypatch):
    many, fine = trained()
    cr.set_num_threads(1)
    one, coarse = trained()
    assert many == one
    assert len(stages(fine._plan.instructions)) < 0.6 * fine.kernels
    assert max(each.chunks for each in fine._plan.instructions) > 2 * 64
    assert len(fine.aliases) == len(coarse.aliases)

    load = CpuBackend.load
    cr.set_num_threads(64)
    monkeypatch.setattr(CpuBackend, "load", lambda backend, plan: load(backend, with_stages_reversed(plan)))
    assert trained()[0] == one


def test_launches_that_share_an_operand_do_not_overwrite_it():
    def step(a, b):
        shared = MatMul()(a, b)
        return MatMul()(shared, b), MatMul()((shared * 2).reshape((8, 50)), (shared + 1).reshape((50, 8)))

    a, b = normal(20, 20), normal(20, 20, seed=1)
    blueprint, inputs = planned(step, a, b)
    for stage in stages(blueprint._plan.instructions):
        for writer in stage:
            read = {blueprint._plan.address_of(x) for other in stage if other is not writer for x in other.reads}
            assert read.isdisjoint(map(blueprint._plan.address_of, writer.writes))
    np.testing.assert_allclose(blueprint.run(inputs)[0].numpy(), a @ b @ b, atol=1e-3)


def test_state_is_not_overwritten_while_another_launch_reads_it():
    previous, current = cr.zeros(200_000), cr.zeros((400, 500))

    @cr.compile
    def shift(x):
        previous.copy_(current.reshape(-1) * 2)
        current.copy_(x + 1)

    for number in range(5):
        shift(cr.full((400, 500), float(number)))
        np.testing.assert_array_equal(previous, 2 * number)
    assert len(stages(shift.blueprint()._plan.instructions)) == len(shift.blueprint().aliases) == 1
