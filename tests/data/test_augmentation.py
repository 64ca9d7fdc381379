import colorsys

import numpy as np

from corundum.data import augmentation

IMAGE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def test_warping_turns_about_the_centre_and_fills_the_rest():
    turned = augmentation.warp(IMAGE, np.array([[0, 1], [-1, 0]]), (8, 4), "bilinear", 9)
    np.testing.assert_array_equal(turned, np.pad(np.rot90(IMAGE), [(1, 1), (0, 0), (0, 0)], constant_values=9))


def test_hue_lightness_and_saturation():
    def shifted(pixel):
        hue, lightness, saturation = colorsys.rgb_to_hls(*pixel / 255)
        return colorsys.hls_to_rgb(hue - 50 / 360, min(lightness + 0.1, 1), max(saturation - 0.2, 0))

    expected = np.apply_along_axis(shifted, 2, IMAGE) * 255
    np.testing.assert_allclose(augmentation.shift_hls(IMAGE, -50, 0.1, -0.2), expected, atol=0.501)


def test_factors_blend_with_black_the_mean_and_grey():
    grey = IMAGE @ [[0.299], [0.587], [0.114]]
    for adjust, ground in [
        (augmentation.adjust_brightness, 0),
        (augmentation.adjust_contrast, grey.mean()),
        (augmentation.adjust_saturation, grey),
    ]:
        np.testing.assert_allclose(adjust(IMAGE, 1.5), (1.5 * IMAGE - 0.5 * ground).clip(0, 255), atol=0.501)
