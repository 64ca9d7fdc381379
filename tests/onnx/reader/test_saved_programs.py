"""A module that is loaded again shares nothing with the first but the disk, so it stands for a new process."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corundum as cr
from corundum.backends.common import disk_cache
from corundum.jit import cache, saved
from corundum.onnx.reader import module as loading
from onnx_models import assert_as_in_runtime, in_runtime, loaded, normal, proto, results

ENCODER = """
(int64[batch, tokens] ids) => (float[batch, tokens, 8] y, float[batch, tokens, 8] z) <float factor = {%s}> {
    vectors = Gather (table, ids)
    first = MatMul (vectors, one)
    second = MatMul (first, other)
    scaled = Mul (second, factor)
    y = LeakyRelu <alpha = %s> (scaled)
    z = %s (y, vectors)
}"""
TAIL = """
(float[n] x) => (float[?] y) <int64[1] start = {-6}, int64[1] end = {1000}> {
    tail = Slice (x, start, end)
    y = Neg (tail)
}"""
PAIR = "(float[n] a, float[n] b) => (float[n] y) { twice = Add (a, a) \n y = Sub (twice, b) }"
FEWEST = loading.FEWEST_SAVED_NODES


def encoder(factor=2.0, alpha=0.5, last="Add", seed=0, rows=11):
    weights = {"table": normal(rows, 8, seed=seed), "one": normal(8, 8, seed=seed + 1), "other": normal(8, 8)}
    return proto(ENCODER % (factor, alpha, last), **weights)


def ids(*shape):
    return np.random.default_rng(shape).integers(0, 11, shape)


def programs():
    return [path for path, _ in disk_cache.entries() if b'{"Program"' in path.read_bytes()]


@pytest.fixture(autouse=True)
def traces(tmp_path, monkeypatch):
    """An item for each trace."""
    monkeypatch.setenv("CORUNDUM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(loading, "FEWEST_SAVED_NODES", 0)
    made, record = [], cache.record
    monkeypatch.setattr(cache, "record", lambda *arguments: made.append(None) or record(*arguments))
    return made


@pytest.fixture
def check(tmp_path):
    return lambda model, *inputs: assert_as_in_runtime(loaded(model, tmp_path), model, *inputs)


def test_a_warm_start_traces_nothing_within_the_range_of_a_plan(check, traces):
    for shape in (3, 5), (3, 5), (4, 7):
        check(encoder(), ids(*shape))
    assert (len(traces), len(programs())) == (1, 1)


def test_shapes_outside_the_guards_get_programs_of_their_own(check, traces):
    tokens = [ids(3, 5), ids(1, 5), ids(3, 9), ids(3, 1), ids(0, 5), ids(5, 3).T]
    cases = [*((encoder(), x) for x in tokens), *((proto(TAIL), normal(n)) for n in (5, 7, 6, 8))]
    for model, x in cases:
        check(model, x)
    traces.clear()
    for model, x in reversed(cases):
        check(model, x)
    assert not traces


def test_an_argument_with_gaps_is_read_by_its_own_strides(check, tmp_path):
    for width in (5, 9, 12, 5):
        x = cr.asarray(ids(3, width))[:, :5]
        found = results(loaded(encoder(), tmp_path), x)
        np.testing.assert_allclose(found, in_runtime(encoder(), x.numpy().copy()), atol=1e-4)


@pytest.mark.parametrize("change", [{"factor": 3.0}, {"alpha": 0.25}, {"last": "Sub"}, {"rows": 12}, {"seed": 5}])
def test_a_changed_file_gives_its_own_results(check, traces, change):
    check(encoder(), ids(3, 5))
    check(encoder(**change), ids(3, 5))
    assert len(traces) == (1 if "seed" in change else 2)


def test_fine_tuned_weights_are_used(check, tmp_path):
    check(encoder(), x := ids(3, 5))
    before = results(module := loaded(encoder(), tmp_path), x)
    optimizer = cr.optim.SGD(module.parameters(), lr=0.1)
    module(x)[1].mean().backward()
    optimizer.step()
    tuned = proto(ENCODER % (2.0, 0.5, "Add"), **{name: w.numpy() for name, w in module.state_dict().items()})
    assert not np.allclose(results(module, x), before)
    assert_as_in_runtime(module, tuned, x)
    assert_as_in_runtime(copy.deepcopy(module), tuned, x)
    check(encoder(), x)


def test_tensors_that_were_once_the_same_are_not_taken_for_one(check, tmp_path):
    x = cr.asarray(normal(5))
    np.testing.assert_array_equal(results(loaded(proto(PAIR), tmp_path), x, x)[0], x.numpy())
    check(proto(PAIR), normal(5), normal(5, seed=1))
    tied = loaded(encoder(), tmp_path)
    tied.one = tied.other
    results(tied, ids(3, 5))
    check(encoder(), ids(3, 5))


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-100], lambda x: x[:40] + b"7" + x[41:]])
def test_a_damaged_entry_is_made_again(check, traces, damage):
    check(encoder(), ids(3, 5))
    (path,) = programs()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        check(encoder(), ids(3, 5))
    assert len(traces) == 2


def test_another_release_cpu_or_setting_has_its_own_entry(check, traces, monkeypatch):
    check(encoder(), ids(3, 5))
    digest, target = disk_cache.source_digest, saved.BACKEND.target
    for change in [
        (disk_cache, "source_digest", lambda package: digest(package) if package else "another"),
        (saved.BACKEND, "_target", type(target).of(target.triple, "", "").running_on(target)),
        (saved.BACKEND, "winograd", False),
    ]:
        with monkeypatch.context() as changed:
            changed.setattr(*change)
            check(encoder(), ids(3, 5))
    assert len(traces) == 4


def test_modes_are_honoured_on_a_warm_start(check, tmp_path):
    check(encoder(), x := ids(3, 5))
    module = loaded(encoder(), tmp_path)
    assert module(x)[0].requires_grad
    with cr.autocast():
        assert results(module, x)[0].dtype != np.float32


def test_a_failed_check_raises_the_error_of_a_cold_start(tmp_path):
    messages = []
    for _ in range(2):
        with pytest.raises(IndexError, match="11") as caught:
            results(loaded(encoder(), tmp_path), np.full((3, 5), 11))
        messages.append(str(caught.value))
    assert (messages[0], len(programs())) == (messages[1], 1)


@pytest.mark.parametrize("node", ["RandomUniformLike (x)", "Det (x)", "Shape (x)", "Identity (x)"])
def test_what_is_more_than_machine_code_is_not_kept(tmp_path, node):
    text = f"(float[n, n] x) => ({'int64[2]' if 'Shape' in node else 'float'} y) {{ y = {node} }}"
    module = loaded(proto(text), tmp_path)
    first, second = (results(module, normal(3, 3))[0] for _ in range(2))
    assert np.array_equal(first, second) != node.startswith("Random")
    assert not programs()


def test_programs_count_toward_the_bound(check, traces, monkeypatch):
    with monkeypatch.context() as small:
        small.setattr(disk_cache, "LARGEST_ENTRY", 100)
        check(encoder(), ids(3, 5))
        assert not programs()
    check(encoder(), ids(3, 5))
    (first,) = programs()
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 100)
    monkeypatch.setattr(disk_cache, "_KERNEL_BYTES", 1)
    check(encoder(last="Sub"), ids(3, 5))
    assert not first.exists()


def test_threads_that_start_together_agree(tmp_path):
    module, inputs = loaded(encoder(), tmp_path), [ids(3, n) for n in (5, 6, 7, 8)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(lambda x: results(module, x), inputs), strict=True):
            np.testing.assert_allclose(found, in_runtime(encoder(), x), atol=1e-4)


def test_processes_fill_the_cache_together_and_the_next_loads_no_generator(tmp_path):
    steps = "\n".join(f"x{i + 1} = Tanh (x{i})" for i in range(FEWEST))
    loaded(model := proto(f"(float[n] x0) => (float[n] x{FEWEST}) {{ {steps} }}"), tmp_path)
    script = f"""
import sys, corundum as cr
with cr.no_grad():
    print(*cr.onnx.load({os.fspath(tmp_path / "model.onnx")!r})([1.0, -2.0, 3.0]).tolist())
print("corundum.backends.cpu.kernels" in sys.modules, "corundum.onnx.exporting" in sys.modules)
"""

    def start(_=None):
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(start, range(2))
    assert start() == [*first[:3], "False", "False"] == [*second[:3], "False", "False"]
    np.testing.assert_allclose(np.float32(first[:3]), in_runtime(model, np.float32([1, -2, 3]))[0], atol=1e-5)
