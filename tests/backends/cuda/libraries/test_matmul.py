"""GEMMs through cuBLASLt, against NumPy in float64."""

import numpy as np
import pytest

import corundum as cr
from corundum.backends import gpu_backend
from corundum.backends.cuda.libraries import matmul
from corundum.ir.dtypes import FLOATING, HALF_PRECISION, float16, float32, float64
from corundum.primitives.linalg.matmul import MatMul
from graphs import assert_close, normal

PRODUCT = "cuBLASLt product"


def check(gpu, function, *arrays):
    """The labels of the instructions. `function` must suit arrays and tensors alike."""
    compiled, tensors = cr.compile(function), [cr.asarray(array, device=gpu) for array in arrays]
    expected = function(*(array.astype(float64) for array in arrays))
    assert_close(np.asarray(compiled(*tensors).to("cpu")), expected)
    return [step.label for step in compiled.blueprint()._plan.listing]


def heads(x):
    return x.reshape((2, 5, 3, 4)).swapaxes(1, 2)


# The operands' shapes, the product, and how many copies it needs.
LAYOUTS = {
    "rows": ((13, 9), (9, 21), lambda a, b: a @ b, 0),
    "columns of a": ((9, 13), (9, 21), lambda a, b: a.mT @ b, 0),
    "columns of b": ((13, 9), (21, 9), lambda a, b: a @ b.mT, 0),
    "columns of both": ((9, 13), (21, 9), lambda a, b: a.mT @ b.mT, 0),
    "squares": ((8, 8), (8, 8), lambda a, b: a.mT @ b, 0),
    "a misaligned": ((9, 16), (8, 16), lambda a, b: a[1:, 3:11] @ b, 0),
    "b misaligned": ((8, 8), (16, 16), lambda a, b: a @ b[3:, 1:9].mT, 0),
    "every other row": ((14, 9), (18, 5), lambda a, b: a[::2] @ b[1::2], 0),
    "every other element": ((14, 18), (9, 5), lambda a, b: a[::2, ::2] @ b, 1),
    "backwards": ((7, 9), (9, 5), lambda a, b: a[::-1] @ b[:, ::-1], 2),
    "a row": ((1, 9), (9, 5), lambda a, b: a @ b, 0),
    "a strided row": ((9, 4), (9, 5), lambda a, b: a[:, 1:2].mT @ b, 0),
    "a strided column": ((7, 9), (9, 5), lambda a, b: a @ b[:, 3:4], 0),
    "inner": ((1, 70), (70, 1), lambda a, b: a @ b, 0),
    "outer": ((7, 3), (1, 5), lambda a, b: a[:, 2:] @ b, 0),
    "numbers": ((1, 1), (1, 1), lambda a, b: a @ b, 0),
    "stacks": ((2, 3, 5, 7), (2, 3, 4, 7), lambda a, b: a @ b.mT, 0),
    "one b": ((2, 3, 5, 7), (7, 4), lambda a, b: a @ b, 0),
    "one b, and a stack with gaps": ((3, 6, 7), (7, 4), lambda a, b: a[:, 1:] @ b, 0),
    "one a": ((5, 7), (3, 7, 4), lambda a, b: a @ b, 0),
    "interleaved stack": ((5, 3, 7), (3, 7, 4), lambda a, b: a.swapaxes(0, 1) @ b, 0),
    "stack backwards": ((3, 5, 7), (3, 7, 4), lambda a, b: a[::-1] @ b, 1),
    "stack innermost": ((5, 7, 3), (3, 7, 4), lambda a, b: a.swapaxes(0, 2).mT @ b, 1),
    "both broadcast": ((2, 1, 3, 5), (3, 5, 4), lambda a, b: a @ b, 2),
    "attention's heads": ((2, 5, 12), (10, 12), lambda a, b: heads(a) @ heads(b).mT, 2),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_are_copied_only_where_cublaslt_cannot_take_them(gpu, name):
    a, b, function, copies = LAYOUTS[name]
    labels = check(gpu, function, normal(*a), normal(*b, seed=1))
    assert (labels.count(PRODUCT), len(labels)) == (1, 1 + copies)


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_every_float_at_an_odd_address(gpu, dtype):
    labels = check(gpu, lambda a, b: a[..., 1:] @ b.mT, normal(3, 5, 101, dtype=dtype), normal(3, 7, 100, dtype=dtype))
    assert labels == [PRODUCT]


def test_rows_that_overlap_are_copied(gpu):
    row, b = normal(1, 9), normal(9, 5)
    product = cr.compile(lambda row, b: cr.broadcast_to(row, (4, 9)) @ b)
    actual = product(cr.asarray(row, device=gpu), cr.asarray(b, device=gpu))
    assert_close(np.asarray(actual.to("cpu")), np.tile(row.astype(float64) @ b, (4, 1)))


@pytest.mark.parametrize("dtype", HALF_PRECISION, ids=str)
def test_a_half_precision_input_takes_a_float32_weight(gpu, dtype):
    x, weight = normal(2, 5, 9, dtype=dtype), normal(7, 9)
    actual = MatMul(transposed=True)(cr.asarray(x, device=gpu), cr.asarray(weight, device=gpu))
    assert actual.dtype == dtype
    assert_close(np.asarray(actual.to("cpu")), x.astype(float64) @ weight.T)


def test_half_precision_is_summed_in_float32(gpu):
    # Beyond 2048, float16 cannot count in ones; and the total is small again.
    a = np.concatenate([np.full(2048, 64), np.ones(2048), np.full(2048, -64)]).astype(float16)
    actual = cr.asarray(a[None], device=gpu) @ cr.ones((len(a), 8), dtype=float16, device=gpu)
    assert actual.tolist() == [[2048] * 8]


def test_tf32_is_used_only_when_allowed(gpu):
    a, b = normal(256, 256), normal(256, 256, seed=1)
    product, tensors = cr.compile(lambda a, b: a @ b), [cr.asarray(array, device=gpu) for array in (a, b)]
    exact = a.astype(float64) @ b
    assert_close(np.asarray(product(*tensors).to("cpu")), exact)
    cr.cuda.set_tf32(True)
    error = np.abs(np.asarray(product(*tensors).to("cpu")) - exact).max() / np.abs(exact).max()
    assert error < 2e-3
    assert (error > 1e-5) == (gpu_backend(gpu).gpu.capability >= (8, 0))
    check(gpu, lambda a, b: a @ b, a.astype(float64), b.astype(float64))


def test_a_long_batch_takes_several_calls(gpu):
    count = 2 * matmul.MOST_MATRICES + 3
    assert check(gpu, lambda a, b: a @ b, normal(count, 1, 3), normal(count, 3, 1)) == [PRODUCT] * 3


def test_a_batch_with_one_b_is_one_tall_gemm(gpu):
    assert check(gpu, lambda a, b: a @ b, normal(matmul.MOST_MATRICES + 1, 1, 3), normal(3, 2)) == [PRODUCT]


@pytest.mark.parametrize(("a", "b"), [((3, 0), (0, 2)), ((0, 3), (3, 2)), ((0, 2, 3), (3, 2))])
def test_empty_operands(gpu, a, b):
    assert PRODUCT not in check(gpu, lambda a, b: a @ b, normal(*a), normal(*b))


def test_a_captured_step_follows_its_inputs(gpu):
    def chain(x, weight):
        for _ in range(12):
            x = x @ weight
        return x

    compiled = cr.compile(chain)
    for seed in range(4):
        x, weight = normal(5, 70, seed=seed), normal(70, 70, seed=seed) / float32.type(8)
        actual = compiled(cr.asarray(x, device=gpu), cr.asarray(weight, device=gpu))
        assert_close(np.asarray(actual.to("cpu")), chain(x.astype(float64), weight))


def test_each_device_has_its_own_handle(emulated):
    for device in ("cuda:0", "cuda:1", "cuda:0"):
        check(device, lambda a, b: a @ b, normal(3, 4), normal(4, 5))
