"""Labelled images in memory, ready to train on."""

from dataclasses import dataclass

import numpy as np

from corundum.ir.dtypes import Array

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Examples:
    images: Array
    """`[count, channels, height, width]`, in the dtype and range that they were stored in."""
    labels: Array
    """`[count]` integers."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Array | slice) -> "Examples":
        return Examples(self.images[chosen], self.labels[chosen])

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.images.shape[1:]

    def hold_out(self) -> tuple["Examples", "Examples"]:
        """Split into a part to train on and a part to judge by: always the same, so that runs can be compared."""
        order = np.random.default_rng(0).permutation(len(self))
        count = max(1, round(HELD_OUT_SHARE * len(self)))
        return self[order[count:]], self[order[:count]]

    def channel_statistics(self) -> tuple[Array, Array]:
        """Each channel's mean and standard deviation."""
        axes = (0, 2, 3)
        mean = self.images.mean(axes, np.float64, keepdims=True)
        # In parts, because the deviations of all images at once would take eight times their memory.
        parts = np.array_split(self.images, 1 + self.images.size // 2**18)
        squares = sum(np.square(part - mean).sum(axes) for part in parts)
        return mean.ravel(), np.sqrt(squares * mean.size / self.images.size)


@dataclass(frozen=True)
class Dataset:
    name: str
    training: Examples
    held_out: Examples
    classes: tuple[str, ...]
    """The names that the labels index."""
