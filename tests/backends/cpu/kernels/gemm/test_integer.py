"""Every integer microkernel gives NumPy's int64 sums. Most cases have one width, and so share machine code."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from corundum.backends.cpu.kernels.gemm.integer import PAIRS_LIMIT
from corundum.ir.dtypes import int8, int64, uint8
from corundum.native.targets import TARGETS
from corundum.primitives.nn.window import Window, window
from corundum.primitives.quantization.products import MOST_TERMS, QuantizedConvolution, QuantizedMatMul
from cpus import CPUS, PlannedFor, at_several_sizes, emulated, emulates_arm
from graphs import compiled, labels, planned

COLUMNS = 31  # Nearly whole panels of every target's, and of two vectors on AVX2.
WEIGHT = (2,)


def integers(dtype, *shape):
    """A third are extreme."""
    generator, limits = np.random.default_rng(shape), np.iinfo(dtype)
    return generator.integers(limits.min - 64, limits.max + 64, shape).clip(limits.min, limits.max).astype(dtype)


def matmul(rows, depth, columns=COLUMNS):
    return QuantizedMatMul(), integers(uint8, rows, depth), integers(uint8, rows, 1), integers(int8, columns, depth)


def convolution(image, filters, geometry, groups=1):
    weight = integers(int8, filters, image[1] // groups, *geometry.size)
    return QuantizedConvolution(geometry, groups), integers(uint8, *image), uint8.type(201), weight


def exact(primitive, x, zero, weight):
    x, weight = x.astype(int64) - zero, weight.astype(int64)
    if isinstance(primitive, QuantizedMatMul):
        return x @ weight.T
    geometry, groups = primitive.window, primitive.groups
    x = np.pad(x, [(0, 0), (0, 0), *zip(geometry.before, geometry.after, strict=True)])
    seen = np.lib.stride_tricks.sliding_window_view(x, geometry.span, (2, 3))
    seen = seen[(..., *(slice(None, None, step) for step in (*geometry.stride, *geometry.dilation)))]
    pairs = zip(np.split(seen, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", *pair) for pair in pairs], 1)


def assert_exact(cpu, *case, frozen=WEIGHT):
    assert_array_equal(compiled(*case, backend=PlannedFor(CPUS[cpu]), frozen=frozen)[0], exact(*case))


STRIDED = convolution((2, 26, 9, 8), 2 * COLUMNS, Window((3, 2), (2, 2), (1, 2), (2, 2), (1, 1)), 2)
DEPTHWISE = convolution((2, 19, 6, 7), 19, window((3, 3), stride=2, before=1, after=1), 19)


@pytest.mark.parametrize("cpu", CPUS)
def test_every_height_of_a_register_tile_over_several_segments_of_an_odd_k(cpu):
    for rows in (2, 3, 4, 5, 6, 7, 8, 9, 71):
        assert_exact(cpu, *matmul(rows, 3203))


@pytest.mark.parametrize("cpu", CPUS)
def test_groups_of_odd_channels_are_padded_with_the_zero_point(cpu):
    assert_exact(cpu, *STRIDED)


@pytest.mark.parametrize(
    ("cpu", "case"),
    [
        ("haswell", matmul(1, 1)),
        ("icelake", matmul(1, 64)),
        ("icelake", matmul(70, 40, 8 * 32 - 1)),  # More columns than a block has.
        ("haswell", convolution((1, 3, 13, 11), COLUMNS, window((7, 7), stride=2, before=3, after=3))),
        ("icelake", convolution((1, 808, 3, 3), COLUMNS, window((2, 2), before=1))),  # One tap has several segments.
        ("haswell", convolution((1, 12, 5, 4), 8, window((3, 3), before=1, after=1), 4)),
        *product(["haswell", "icelake", "armv8"], [DEPTHWISE]),
    ],
)
def test_other_shapes_with_weights_that_may_change(cpu, case):
    assert_exact(cpu, *case, frozen=())


@pytest.mark.parametrize("cpu", ["haswell", "skylake"])
def test_weights_at_and_just_over_the_limit_of_each_grade(cpu):
    """The largest activations meet one column of such weights, in either of two panels. The other panel is faster."""
    primitive, x, zero, _ = matmul(3, 3203)
    x[0] = 255
    half = PAIRS_LIMIT // 2
    pairs, quads = [(0, 1), (2, 3), (4, 5), (6, 7)], [(0, 1, 4, 5), (2, 3, 6, 7), (0, 4), (3, 6)]
    for number, (places, sign, excess) in enumerate(product(pairs + quads, (1, -1), (0, 1))):
        weight, column = np.clip(integers(int8, COLUMNS, 3203), -half // 2, half // 2), 7 * number % COLUMNS
        step = weight[column, 96 * number :][:8]
        step[:] = 0
        step[list(places)] = sign * PAIRS_LIMIT // len(places)
        step[places[0]] += sign * excess
        assert_exact(cpu, primitive, x, zero, weight)


@pytest.mark.parametrize("cpu", ["haswell", "icelake", "neoverse-n1"])
def test_the_longest_sums_of_the_largest_products_fit(cpu):
    x, zero = np.repeat(np.array([[255], [0]], uint8), MOST_TERMS, 1), np.array([[0], [255]], uint8)
    weight = np.repeat(np.resize(np.array([-128, 127], int8), (COLUMNS, 1)), MOST_TERMS, 1)
    assert_exact(cpu, QuantizedMatMul(), x, zero, weight)


@pytest.mark.parametrize("cpu", ["haswell", "skylake"])
def test_winograd_is_exact_on_the_largest_tiles_and_sums(cpu):
    """It takes these channels in two parts. The second image and the first two filters are constant."""
    primitive, x, zero, weight = convolution((2, 446, 15, 11), COLUMNS, window((3, 3), before=1, after=1))
    x, weight = np.where(x < 128, 0, 255).astype(uint8), np.where(weight < 0, -128, 127).astype(int8)
    x[1], weight[0], weight[1] = 0, -128, 127
    assert "winograd tiles" in labels(planned(primitive, x, zero, weight, backend=PlannedFor(CPUS[cpu]))[0])
    assert_exact(cpu, primitive, x, zero, weight)


def test_one_plan_serves_several_numbers_of_rows():
    calls = [(integers(uint8, rows, 43), uint8.type(7), integers(int8, COLUMNS, 43)) for rows in (19, 17, 22)]
    results = at_several_sizes(QuantizedMatMul(), calls, [0], PlannedFor(CPUS["icelake"]), WEIGHT)
    for result, arrays in zip(results, calls, strict=True):
        assert_array_equal(result, exact(QuantizedMatMul(), *arrays))


@pytest.mark.parametrize("case", [STRIDED, DEPTHWISE], ids=["groups", "depthwise"])
def test_one_plan_serves_several_sizes_of_image(case):
    primitive, x, *others = case
    calls = [(integers(uint8, *x.shape[:2], *image), *others) for image in [(19, 20), (18, 21), (20, 17)]]
    results = at_several_sizes(primitive, calls, [2, 3], PlannedFor(CPUS["haswell"]), WEIGHT)
    for result, arrays in zip(results, calls, strict=True):
        assert_array_equal(result, exact(primitive, *arrays))


@emulates_arm
@pytest.mark.parametrize(("target", "cpu"), [("aarch64-dotprod", "neoverse-n1"), ("aarch64-i8mm", "max")])
def test_arms_own_instructions(target, cpu, tmp_path):
    cases = [matmul(13, 3203), STRIDED]
    for result, case in zip(emulated(cases, TARGETS[target], cpu, tmp_path), cases, strict=True):
        assert_array_equal(result, exact(*case))
