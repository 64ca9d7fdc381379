"""Cuts the Fashion-MNIST sample that ships in the package: the first images of each class, in their original order."""

import gzip
import struct

import numpy as np

from corundum.data import fashion_mnist
from corundum.data.dataset import Examples

TRAINING_PER_CLASS = 340  # With the test images, as many as fit in 2 MB.
TEST_PER_CLASS = 100


def first_of_each_class(examples: Examples, count: int) -> Examples:
    chosen = [np.flatnonzero(examples.labels == label)[:count] for label in np.unique(examples.labels)]
    return examples[np.sort(np.concatenate(chosen))]


def write(name: str, array: np.ndarray) -> None:
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 0x08, array.ndim, *array.shape)
    packed = gzip.compress(header + array.astype(np.uint8).tobytes(), mtime=0)  # No date, so the bytes repeat.
    (fashion_mnist.SAMPLE_FOLDER / name).write_bytes(packed)


def main() -> None:
    full = fashion_mnist.full()
    parts = {
        "train": first_of_each_class(full.training, TRAINING_PER_CLASS),
        "t10k": first_of_each_class(full.held_out, TEST_PER_CLASS),
    }
    for split, examples in parts.items():
        write(f"{split}-images-idx3-ubyte.gz", examples.images[:, 0])
        write(f"{split}-labels-idx1-ubyte.gz", examples.labels)


if __name__ == "__main__":
    main()
