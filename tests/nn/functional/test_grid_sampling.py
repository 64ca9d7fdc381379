import numpy as np
import pytest

import corundum as cr
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

MARGIN = 20


def kernel(mode, distance):
    distance = abs(distance)
    if mode == "bicubic":
        near, far = np.polyval([1.25, -2.25, 0, 1], distance), np.polyval([-0.75, 3.75, -6, 3], distance)
        return np.select([distance < 1, distance < 2], [near, far])
    return np.maximum(1 - distance, 0) if mode == "bilinear" else distance < 0.5


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_grid_sample(mode, padding_mode, align_corners):
    def reference(x, grid):
        fill = {"zeros": "constant", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
        padded, weights = np.pad(x, [(0, 0), (0, 0), *[(MARGIN, MARGIN)] * 2], fill[padding_mode]), []
        for length, coordinate in zip(x.shape[2:], (grid[..., 1], grid[..., 0]), strict=True):
            point = (length - 1) / 2 + coordinate * (length - align_corners) / 2
            weights.append(kernel(mode, point[..., None] - np.arange(-MARGIN, length + MARGIN)))
        return np.einsum("bcyx,bijy,bijx->bcij", padded, *weights)

    def function(x, grid):
        return F.grid_sample(x, grid, mode, padding_mode, align_corners)

    compiled = (mode, padding_mode, align_corners) == ("bilinear", "zeros", True)
    assert_follows(function, reference, draw(2, 3, 4, 5), 1.5 * draw(2, 3, 6, 2, seed=9), compiled=compiled)


def test_nearest_rounds_halves_to_the_even_pixel():
    x, grid = cr.asarray([[[[1.0, 2, 3]]]]), cr.asarray([[[[-0.5, 0], [0.2, 0], [0.5, 0], [2, 0]]]])
    assert F.grid_sample(x, grid, "nearest", align_corners=True).tolist() == [[[[1, 2, 3, 0]]]]


def test_wild_points_read_no_memory_outside_the_image():
    grid = cr.asarray([[[[np.nan, 0], [1e30, -1e30]]]])
    out = np.asarray(cr.compile(F.grid_sample)(cr.ones((1, 1, 2, 2)), grid)).ravel()
    assert np.isnan(out[0])
    assert out[1] == 0


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("image", [(3, 4), (2, 3, 4)])
def test_a_matrix_that_negates_x_mirrors_the_image(image, align_corners):
    x, theta = draw(1, 2, *image), np.eye(len(image), len(image) + 1)[None]
    theta[0, 0, 0] = -1
    grid = F.affine_grid(cr.asarray(theta), x.shape, align_corners)
    assert_close(F.grid_sample(cr.asarray(x), grid, align_corners=align_corners), x[..., ::-1])


def test_affine_grid():
    pixels = np.array([[[x, y, 1] for x in (-2 / 3, 0, 2 / 3)] for y in (-0.5, 0.5)])
    assert_follows(
        lambda t: F.affine_grid(t, (4, 1, 2, 3)), lambda t: np.einsum("ijk,bak->bija", pixels, t), draw(4, 2, 3)
    )


@pytest.mark.parametrize("align_corners", [False, True])
def test_bicubic_resizing_samples_a_regular_grid(align_corners):
    def reference(x):
        grid = F.affine_grid(cr.asarray(np.eye(2, 3)[None]), (1, 2, 7, 3), align_corners)
        return np.asarray(F.grid_sample(cr.asarray(x), grid, "bicubic", "border", align_corners))

    assert_follows(lambda x: F.interpolate(x, (7, 3), None, "bicubic", align_corners), reference, draw(1, 2, 4, 5))


def test_bad_input():
    with pytest.raises(cr.ShapeError, match=r"grid must have the shape \[2, 3, 3, 2\]"):
        F.grid_sample(cr.ones((2, 1, 4, 4)), cr.ones((1, 3, 3, 2)))
    with pytest.raises(cr.ShapeError, match=r"theta must have the shape \[1, 2, 3\]"):
        F.affine_grid(cr.ones((1, 6)), (1, 1, 4, 4))
