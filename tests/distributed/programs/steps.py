"""Steps of a user's own. Each rank checks what it gets against one process on the whole batch, or against NumPy."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import corundum as cr
from corundum import distributed, nn, optim
from corundum.backends.cpu.runtime.cores import default_threads
from corundum.distributed import buckets, channel
from corundum.distributed.launch import current_channel

RANK, SIZE = distributed.get_rank(), distributed.get_world_size()
LAST = RANK == SIZE - 1
buckets.BUCKET_BYTES, channel.PIECE_BYTES = 400, 200  # So that a small model has several of each.
if sys.argv[1] == "hosts":
    current_channel()._overlaps = True

generator = np.random.default_rng(0)
IMAGES, LABELS = generator.standard_normal((12, 2, 5, 5), np.float32), generator.integers(3, size=12)
OWN = slice(RANK, None, SIZE)


def everyones(x):
    return current_channel().collect("a test", np.asarray(x))


def flat(tensors):
    return np.concatenate([np.asarray(x.detach()).ravel() for x in tensors])


def assert_same_bits_everywhere(tensors):
    assert len({each.tobytes() for each in everyones(flat(tensors))}) == 1


def network():
    cr.manual_seed(RANK)
    model = nn.Sequential(nn.Conv2d(2, 6, 3), nn.Tanh(), nn.Flatten(), nn.Linear(54, 3))
    distributed.replicate(model)
    return model


def trainer(model, together, scaler=None):
    optimizer, scaler = optim.SGD(model.parameters(), 0.1, 0.9), scaler or cr.GradScaler(enabled=False)

    def step(images, labels, share=None):
        optimizer.zero_grad()
        scaler.scale(nn.functional.cross_entropy(model(cr.asarray(images)), cr.asarray(labels))).backward()
        if together:
            distributed.average_gradients(model, share=share)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    return step


def check_nothing_is_averaged_before_the_weights_are_the_same():
    with pytest.raises(distributed.RankError, match=r"Call replicate\(model\)"):
        distributed.average_gradients(nn.Linear(2, 2))


def check_training_equals_one_process():
    for wrap in (cr.compile, lambda step: step):
        model = network()
        start, alone = flat(model.parameters()), copy.deepcopy(model)
        step, reference = wrap(trainer(model, True)), trainer(alone, False)
        for _ in range(3):
            step(IMAGES[OWN], LABELS[OWN])
            reference(IMAGES, LABELS)
        assert not getattr(step, "retraces", [])
        # Rank 0 has most of this batch, and the last rank has nothing but a filler that must leave no trace.
        own = slice(0, 12 - 4 * (SIZE - 2)) if RANK == 0 else slice(8, 12)
        step(IMAGES[own] * (np.nan if LAST else 1), LABELS[own], 0 if LAST else len(LABELS[own]) / 12)
        reference(IMAGES, LABELS)
        assert np.abs(flat(model.parameters()) - start).max() > 0.05
        np.testing.assert_allclose(flat(model.parameters()), flat(alone.parameters()), atol=1e-6)
        assert_same_bits_everywhere(model.parameters())


def check_a_bad_label_on_one_rank_leaves_all_whole_and_in_step():
    model = network()
    before, step = flat(model.parameters()), cr.compile(trainer(model, True))
    with pytest.raises(IndexError if LAST else distributed.RankError, match="Class label 7"):
        step(IMAGES[OWN], np.full_like(LABELS[OWN], 7) if LAST else LABELS[OWN])
    with pytest.raises(IndexError, match="Class label 9"):
        step(IMAGES[OWN], np.full_like(LABELS[OWN], 9))
    np.testing.assert_array_equal(flat(model.parameters()), before)
    step(IMAGES[OWN], LABELS[OWN])
    assert (flat(model.parameters()) != before).any()
    assert_same_bits_everywhere(model.parameters())


def check_an_overflow_on_one_rank_is_skipped_by_all():
    model, scaler = network(), cr.GradScaler(init_scale=8)
    before, step = flat(model.parameters()), cr.compile(trainer(model, True, scaler))
    step(IMAGES[OWN] * (np.inf if LAST else 1), LABELS[OWN])
    assert (scaler.skipped_steps, scaler.get_scale()) == (1, 4)
    np.testing.assert_array_equal(flat(model.parameters()), before)


def check_running_statistics_are_averaged_unless_frozen():
    model = nn.Sequential(nn.BatchNorm2d(2), nn.BatchNorm2d(2).eval())
    model[1].running_mean.fill_(0.1 + RANK)
    model(cr.asarray(IMAGES[OWN])).sum().backward()
    distributed.average_gradients(model)
    variances = [IMAGES[rank::SIZE].var((0, 2, 3), ddof=1) for rank in range(SIZE)]
    np.testing.assert_allclose(model[0].running_mean, 0.1 * IMAGES.mean((0, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(model[0].running_var, 0.9 + 0.1 * np.mean(variances, 0), rtol=1e-5)
    assert model[1].running_mean.tolist() == [np.float32(0.1 + RANK)] * 2


def check_gradients_that_are_shared_half_precision_or_missing():
    experts = [cr.ones(200).requires_grad_() for _ in range(SIZE + 1)]
    twins = [cr.ones(200, dtype=cr.bfloat16).requires_grad_() for _ in range(2)]
    ((twins[0] + twins[1] + experts[RANK]) * (RANK + 1)).sum().backward()
    distributed.average_gradients(experts + twins)
    assert [float(x.grad[0]) for x in experts[:-1]] == pytest.approx([(rank + 1) / SIZE for rank in range(SIZE)])
    assert experts[-1].grad is None
    assert [(x.grad.dtype, float(x.grad[0])) for x in twins] == [(cr.bfloat16, (SIZE + 1) / 2)] * 2


def check_replicas_start_from_rank_0_and_draw_their_own_numbers():
    model = network()
    drawn = everyones(nn.functional.dropout(cr.ones(64)))
    cr.manual_seed(0)
    np.testing.assert_array_equal(model[0].weight.detach(), nn.Conv2d(2, 6, 3).weight.detach())
    assert len({each.tobytes() for each in drawn}) == SIZE


def check_sums():
    x = np.arange(6).reshape(2, 3).T
    for total in (distributed.sum_over_ranks, cr.compile(distributed.sum_over_ranks)):
        assert total(cr.asarray(x + 2**60)).tolist() == (SIZE * (x + 2**60)).tolist()
        assert total(cr.asarray(RANK > 0)).tolist() == SIZE - 1
        assert total(cr.ones((0, 2))).shape == (0, 2)


def check_ranks_that_disagree_all_raise():
    with pytest.raises(distributed.RankError, match=r"float32\[5\].*must make the same calls"):
        distributed.sum_over_ranks(cr.ones(5 if LAST else 4))
    with pytest.raises(distributed.RankError, match="barrier"):
        distributed.barrier() if LAST else distributed.sum_over_ranks(cr.ones(4))
    with pytest.raises(distributed.RankError, match=r"has weight as float32\[3, 2\], where rank 0 has .*\[2, 2\]"):
        distributed.replicate(nn.Linear(2, 3 if LAST else 2))


def check_the_host_is_shared_and_a_child_is_no_rank():
    assert sorted(map(int, everyones(distributed.get_local_rank()))) == list(range(SIZE))
    assert cr.get_num_threads() == max(default_threads() // SIZE, 1)
    if LAST:
        child = "from corundum.distributed import get_world_size; assert get_world_size() == 1"
        subprocess.run([sys.executable, "-c", child], check=True)


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        distributed.barrier()
print(f"rank {RANK} passed")
