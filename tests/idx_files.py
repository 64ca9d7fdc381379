"""Writes IDX files for the tests, straight from the format's description."""

import gzip
import struct
from pathlib import Path

import numpy as np

CODES = {"uint8": 0x08, "int8": 0x09, "int16": 0x0B, "int32": 0x0C, "float32": 0x0D, "float64": 0x0E}
NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


def encode(array: np.ndarray) -> bytes:
    header = bytes([0, 0, CODES[array.dtype.name], array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write(path: Path, array: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(encode(array)) if path.suffix.lower() == ".gz" else encode(array))
    return path


def write_all(folder: Path, arrays, names=NAMES) -> Path:
    for name, array in zip(names, arrays, strict=False):
        write(folder / name, array)
    return folder


def stripes(count: int, shape=(8, 10), classes: int = 3, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images and their labels. The label is the number of the bright row, which is easy to learn."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % classes).astype(np.uint8)
    images = rng.integers(100, size=(count, *shape), dtype=np.uint8)
    images[np.arange(count), labels] += 150
    return images, labels
