import numpy as np
import pytest
from PIL import ExifTags, Image

import corundum as cr
from corundum.darknet.images import fit_image

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1) / 255


def test_every_form_of_an_image_gives_the_same_input(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "image.png")
    for image in (path, str(path), path.read_bytes(), Image.fromarray(PIXELS), PIXELS, PIXELS / 255, PLANES):
        np.testing.assert_allclose(fit_image(image, (3, 5, 7), "stretch").values, PLANES, atol=1e-6)


def test_pillow_images_are_read_as_their_files_are():
    deep, clear = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), Image.new("RGBA", (7, 5))
    turned = Image.fromarray(np.rot90(PIXELS))
    turned.getexif()[ExifTags.Base.Orientation] = 6
    for image, wanted in (deep, PLANES[[0, 0, 0]]), (clear, 1), (turned, PLANES):
        np.testing.assert_allclose(fit_image(image, (3, 5, 7), "stretch").values, wanted, atol=1e-6)


def test_grey_fills_every_channel():
    np.testing.assert_allclose(fit_image(PIXELS[..., 0], (3, 5, 7), "stretch").values, PLANES[[0, 0, 0]], atol=1e-6)


def test_crop_takes_the_middle():
    np.testing.assert_allclose(fit_image(PIXELS, (3, 5, 5), "crop").values, PLANES[:, :, 1:6], atol=1e-6)


def test_a_sliver_keeps_a_row():
    values = fit_image(np.zeros((1, 100), np.uint8), (1, 3, 4), "letterbox").values
    np.testing.assert_array_equal(values[0, :, 0], [0.5, 0, 0.5])


@pytest.mark.parametrize("shape", [(5, 7, 2), (0, 7, 3), (1, 5, 7, 3), (7,)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(cr.ShapeError, match="3 channels"):
        fit_image(np.zeros(shape, np.uint8), (3, 4, 4), "stretch")
