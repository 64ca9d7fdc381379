"""Zalando Research's Fashion-MNIST: 28 x 28 grey images of clothes in ten classes, under the MIT licence."""

import gzip
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

from corundum.backends.common import disk_cache
from corundum.data.idx import GZIP_ERRORS, parse_idx, read_idx
from corundum.data.sources.arrays import Arrays, open_arrays
from corundum.data.sources.splits import IMAGE_OPTIONS, Options, Splits
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError
from corundum.storage.atomic import write_atomically

_log = logging.getLogger(__name__)

CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
SAMPLE_FOLDER = Path(__file__).with_name("sample")
SYSTEM_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's and Ubuntu's dataset-fashion-mnist.
URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
# Of the decompressed content, because Debian compressed the files anew.
SHA256 = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
_MOST_BYTES = 64 << 20  # More than any of the files holds, packed or not.
_TIMEOUT_SECONDS = 30


def sample(**options: Any) -> Splits:
    """The few thousand images that ship with corundum. `options` are those of `open_data`."""
    return _assemble("the Fashion-MNIST sample", lambda name: read_idx(SAMPLE_FOLDER / name), Options(**options))


def open_full(options: Options) -> Splits:
    """All 70,000 images: from the system's copy, else from the user's cache, else downloaded into that cache."""
    return _assemble("Fashion-MNIST", lambda name: parse_idx(BytesIO(obtain(name)), name), options)


def cache_folder() -> Path:
    """Beside the compiled kernels, so that one setting moves both."""
    return disk_cache.folder().with_name("datasets") / "fashion-mnist"


def _assemble(title: str, read: Callable[[str], Array], options: Options) -> Splits:
    def arrays(split: str) -> Arrays:
        return Arrays(read(f"{split}-images-idx3-ubyte.gz")[:, np.newaxis], read(f"{split}-labels-idx1-ubyte.gz"))

    options.allow(("task", *IMAGE_OPTIONS), title, "images")
    return open_arrays(title, arrays("train"), arrays("t10k"), options, CLASSES)


def obtain(name: str) -> bytes:
    """One file's decompressed content, from the first place that has it intact."""
    cached = cache_folder() / name
    for path in (SYSTEM_FOLDER / name, cached):
        with suppress(OSError):
            if content := _unpack(name, path.read_bytes()):
                return content
            _log.warning("Ignoring %s, which does not match its checksum.", path)

    url = f"{URL}/{name}"
    packed = _download(url)
    if not (content := _unpack(name, packed)):
        raise FormatError(f"The download of {url} does not match its checksum, so it was not kept. Try again.")
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cached, packed)
    except OSError as error:
        _log.warning("Could not keep %s for next time: %s.", cached, error.strerror)
    return content


def _unpack(name: str, packed: bytes) -> bytes | None:
    """The decompressed content, if it is what the file called `name` should hold."""
    try:
        content = gzip.GzipFile(fileobj=BytesIO(packed)).read(_MOST_BYTES)
    except GZIP_ERRORS:
        return None
    return content if hashlib.sha256(content).hexdigest() == SHA256[name] else None


def _download(url: str) -> bytes:
    _log.info("Downloading %s", url)
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            packed: bytes = response.read(_MOST_BYTES)
    except (OSError, HTTPException) as error:
        raise ConnectionError(
            f"Could not download {url}: {getattr(error, 'reason', error)}. "
            f"Without a network, copy Fashion-MNIST's four .gz files into {cache_folder()}."
        ) from None
    return packed
