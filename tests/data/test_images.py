import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageOps

import corundum as cr
from corundum.data import read_image, write_image

COLOURS = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [51, 102, 153], [255, 255, 255]]], np.uint8)
LEVELS = np.array([[0, 100, 255]], np.uint8)


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "BMP"), ("P", "GIF"), ("P", "PNG"), ("CMYK", "TIFF"), ("RGBA", "PNG")]
)
def test_colour_modes(mode, kind):
    np.testing.assert_array_equal(read_image(saved(Image.fromarray(COLOURS).convert(mode), kind)), COLOURS, strict=True)


@pytest.mark.parametrize(
    ("levels", "kind"),
    [
        (LEVELS, "PNG"),
        (LEVELS * np.uint16(257), "PNG"),
        (LEVELS * np.uint16(257), "PPM"),
        (LEVELS / np.float32(255), "TIFF"),
    ],
)
def test_grey_of_any_depth(levels, kind):
    content = saved(Image.fromarray(levels), kind)
    np.testing.assert_array_equal(read_image(content), np.dstack([LEVELS] * 3), strict=True)
    np.testing.assert_array_equal(read_image(content, grey=True), LEVELS[..., None], strict=True)


def test_colours_become_grey():
    assert read_image(saved(Image.fromarray(COLOURS)), grey=True)[..., 0].tolist() == [[76, 149, 29], [0, 92, 255]]


def test_transparency():
    content = saved(Image.fromarray(np.array([[[10, 20, 30, 0], [10, 20, 30, 255]]], np.uint8)))
    assert read_image(content).tolist() == [[[255, 255, 255], [10, 20, 30]]]
    assert read_image(content, background=None).tolist() == [[[10, 20, 30]] * 2]
    keyed = saved(Image.fromarray(LEVELS), transparency=100)
    assert read_image(keyed, grey=True, background=7).ravel().tolist() == [0, 7, 255]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(COLOURS), exif=exif)
    np.testing.assert_array_equal(read_image(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    np.testing.assert_array_equal(read_image(content, upright=False), COLOURS)


def test_files(tmp_path):
    write_image(tmp_path / "a.PNG", COLOURS)
    np.testing.assert_array_equal(read_image(tmp_path / "a.PNG"), COLOURS)
    with pytest.raises(ValueError, match="'.txt' is not the suffix"):
        write_image(tmp_path / "a.txt", COLOURS)
    with pytest.raises(FileNotFoundError):
        read_image(tmp_path / "a.txt")
    (tmp_path / "b.jpg").write_text("<html>")
    with pytest.raises(cr.FormatError, match="b.jpg is not an image"):
        read_image(tmp_path / "b.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP"])
def test_damage_gives_an_image_or_a_format_error(kind):
    content = saved(Image.fromarray(np.tile(COLOURS, (4, 4, 1))), kind)
    with pytest.raises(cr.FormatError):
        read_image(content[: len(content) // 2])
    for position in range(0, len(content), 5):
        with suppress(cr.FormatError):
            assert (
                read_image(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]).shape[2] == 3
            )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [12_000, 1_000_000])
def test_an_absurd_size_is_refused_before_decoding(side):
    content = saved(Image.fromarray(LEVELS))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(cr.FormatError, match="limit"):
        read_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_mark_but_none_of_its_pixels(options):
    noise = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    content = saved(Image.fromarray(noise), "JPEG", **options)
    for missing in (1, 2):
        np.testing.assert_array_equal(read_image(content[:-missing]), read_image(content))
    for missing in (12, 100):
        with pytest.raises(cr.FormatError, match="truncated"):
            read_image(content[:-missing])
