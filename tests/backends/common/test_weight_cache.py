import gc
import mmap
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.backends.common.weight_cache import Entry
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.tensor.tensor import new_tensor
from graphs import normal

WIDTH = 192
WEIGHT_BYTES = 4 * WIDTH * WIDTH


@pytest.fixture
def model():
    cr.manual_seed(0)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh(), nn.Linear(WIDTH, WIDTH, bias=False))


def entries(*blueprints):
    return {owner for blueprint in blueprints for owner in blueprint.retained() if isinstance(owner, Entry)}


@cr.no_grad
def serve(compiled, model, batches):
    """Checks each result, and returns the blueprints."""
    first, second = (parameter.numpy().astype(np.float64) for parameter in model.parameters())
    blueprints = []
    for batch in batches:
        x = normal(batch, WIDTH)
        np.testing.assert_allclose(compiled(x), np.tanh(x @ first.T) @ second.T, atol=1e-5)
        blueprints.append(compiled.blueprint())
    return blueprints


def test_all_shapes_and_functions_share_one_copy(model):
    blueprints = serve(cr.compile(model), model, range(5, 25)) + serve(cr.compile(lambda x: model(x)), model, [7])
    assert sum(entry.nbytes for entry in entries(*blueprints)) == 2 * WEIGHT_BYTES


@pytest.mark.parametrize("in_place", [True, False])
def test_new_weights_leave_no_old_copy_with_the_shapes_that_are_idle(model, in_place):
    compiled, optimizer, blueprints = cr.compile(model), optim.SGD(model.parameters(), lr=0.1), []
    for batch in range(5, 12):
        blueprints += serve(compiled, model, [batch])
        held = None if in_place else model.state_dict()
        model(cr.asarray(normal(3, WIDTH))).mean().backward()
        optimizer.step()
        del held
    serve(compiled, model, [5, 11, 8])
    assert sum(entry.nbytes for entry in entries(*blueprints)) == 2 * WEIGHT_BYTES


def test_only_the_weight_that_changed_is_packed_again(model):
    compiled = cr.compile(model)
    serve(compiled, model, [5, 6])
    model[2].weight.data[0, 0] = 3
    with mock.patch.object(CpuExecutable, "run", autospec=True, side_effect=CpuExecutable.run) as run:
        serve(compiled, model, [5, 6, 5])
    assert run.call_count == 3 + 1


def test_an_entry_goes_with_its_last_program(model):
    compiled = cr.compile(model)
    references = list(map(weakref.ref, entries(*serve(compiled, model, [5, 6]))))
    del compiled
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_convolutions_share_their_folded_weights_between_image_sizes():
    model = nn.Sequential(nn.Conv2d(32, 64, 1), nn.BatchNorm2d(64), nn.ReLU()).eval()
    compiled, blueprints = cr.compile(model), []
    with cr.no_grad():
        for side in range(6, 12):
            x = cr.asarray(normal(2, 32, side, side))
            np.testing.assert_allclose(compiled(x), model(x), atol=1e-5)
            blueprints.append(compiled.blueprint())
    assert entries(*blueprints) == entries(blueprints[0]) != set()


def resident_bytes(path):
    """Of this process's mappings of a file."""
    lines = Path("/proc/self/smaps").read_text().splitlines()
    starts = [number for number, line in enumerate(lines) if line.endswith(str(path))]
    return sum(1024 * int(next(x for x in lines[start:] if x.startswith("Rss:")).split()[1]) for start in starts)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapped_weight_is_not_resident_beside_its_packed_copy(tmp_path):
    array, path = normal(512, 512), tmp_path / "weight"
    path.write_bytes(array.tobytes())
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    weight = new_tensor(CpuStorage.mapped(np.frombuffer(mapping, np.float32).reshape(512, 512), mapping), None)
    assert np.array_equal(weight, array)
    assert resident_bytes(path) == array.nbytes
    x = normal(9, 512)
    np.testing.assert_allclose(cr.compile(lambda x: x @ weight)(x), x.astype(np.float64) @ array, atol=1e-3)
    assert resident_bytes(path) == 0
