import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_follows, draw
from symbolic import assert_symbolic
from twins import assert_like_pytorch


@pytest.mark.parametrize("compiled", [False, True])
def test_nearest_by_whole_factors(compiled):
    layer = nn.Upsample(scale_factor=(2, 3))
    assert_follows(layer, lambda x: x.repeat(2, 2).repeat(3, 3), draw(2, 3, 2, 4), compiled=compiled)


def test_nearest_to_any_size():
    assert_follows(nn.Upsample((5, 2)), lambda x: x[:, :, [0, 0, 1, 1, 2]][..., [0, 2]], draw(2, 3, 3, 5))


def test_a_fractional_factor_spaces_the_pixels_unless_it_is_recomputed():
    labels = cr.asarray([[[0, 1, 2]]])
    assert nn.Upsample(scale_factor=2.3)(labels).tolist() == [[[0, 0, 0, 1, 1, 2]]]
    assert nn.Upsample(scale_factor=2.3, recompute_scale_factor=True)(labels).tolist() == [[[0, 0, 1, 1, 2, 2]]]


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("mode", "sizes"), [("linear", (9,)), ("bilinear", (7, 3)), ("trilinear", (1, 4, 6))])
def test_linear_modes(mode, sizes, align_corners):
    def reference(x):
        for axis, size in enumerate(sizes, 2):
            wanted = (
                np.arange(size) * 3 / max(size - 1, 1) if align_corners else (np.arange(size) + 0.5) * 4 / size - 0.5
            )
            x = np.apply_along_axis(lambda line, wanted=wanted: np.interp(wanted, np.arange(4), line), axis, x)
        return x

    layer = nn.Upsample(sizes, mode=mode, align_corners=align_corners)
    assert_follows(layer, reference, draw(2, 3, *[4] * len(sizes)), compiled=mode == "linear")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (nn.Upsample, "either size or scale_factor"),
        (lambda: nn.Upsample(2, mode="cubic"), "mode must be one of"),
        (lambda: nn.Upsample(2, align_corners=True), "align_corners"),
        (lambda: nn.Upsample(2, mode="bilinear")(cr.ones((1, 1, 4))), r"Upsample.*2 image axes.*\[1, 1, 4\]"),
        (lambda: nn.Upsample(scale_factor=0.1)(cr.ones((1, 1, 4))), "leaves no pixels"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("size", ["(4, 13)", "scale_factor=(0.45, 1.7)", "(9, 1)"])
@pytest.mark.parametrize(
    "mode",
    ["'area'", "'nearest-exact'", "'bilinear', antialias=True", "'bicubic', align_corners=True, antialias=True"],
)
def test_the_area_exact_and_antialiased_modes_are_pytorchs(size, mode):
    assert_like_pytorch(f"F.interpolate(x, {size}, mode={mode})", x=np.random.default_rng(0).normal(size=(2, 2, 9, 7)))


def test_the_exact_and_antialiased_modes_take_symbolic_sizes():
    def step(x):
        return F.interpolate(x, 4, mode="nearest-exact"), F.interpolate(x, 4, mode="bicubic", antialias=True)

    assert_symbolic(step, "b,2,h,9", [{"b": 5, "h": 7}, {"b": 6, "h": 10}])
    with pytest.raises(ValueError, match="antialias is for"):
        F.interpolate(cr.ones((1, 1, 2, 2)), 4, antialias=True)
