"""The layers that end a detector, and the boxes that their outputs stand for."""

from collections.abc import Sequence

import numpy as np

from corundum import nn
from corundum.ir.dtypes import float64
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.nn import functional
from corundum.nn.functional.image_indexing import crossed, functions_for, indices, table
from corundum.ops import concat, exp, permute_dims, where
from corundum.tensor import Tensor

Anchors = Sequence[tuple[float, float]]


class Head(nn.Module):
    """For each anchor in turn, the channels are x, y, width, height, objectness, and one for each class."""

    distance_power: float | None = None
    """In suppression, overlap is IoU less this power of the centres' squared distance, or with None plain IoU."""
    entries = 5
    """The channels of an anchor before its classes."""

    def __init__(self, anchors: Anchors, classes: int) -> None:
        super().__init__()
        self.anchors, self.classes = tuple(anchors), classes

    def boxes(self, out: Tensor, image: Shape) -> Tensor:
        """`[batch, boxes, 5 + classes]` from this layer's output, in fractions of the network's input `image`."""
        raise NotImplementedError

    def _of_anchor(self, centre: float, size: float, score: float) -> list[float]:
        return [centre] * 2 + [size] * 2 + [score] * (1 + self.classes)

    def _per_channel(self, x: Tensor, centre: float, size: float, score: float) -> Tensor:
        return table(np.tile(self._of_anchor(centre, size, score), len(self.anchors)).reshape(-1, 1, 1), x)

    def _cells(self, out: Tensor) -> Tensor:
        """`[batch, height, width, anchors, entries + classes]`."""
        batch, _, height, width = out.shape
        channels = len(self.anchors), self.entries + self.classes
        return permute_dims(out, (0, 2, 3, 1)).reshape((batch, height, width, *channels))

    def _placed(self, cells: Tensor, sizes: Tensor, unit: Shape) -> Tensor:
        """`cells` as boxes. `sizes` are multiples of the anchors, and `unit` is the image's size in their terms."""
        height, width = cells.shape[1:3]
        rows, columns = crossed([indices(height, cells), indices(width, cells)], cells)
        xp = functions_for(rows)
        corners = xp.stack(xp.broadcast_arrays(columns, rows), axis=-1)[:, :, None]
        centres = (cells[..., :2] + table(corners, cells)) / table([width, height], cells)
        units = cells._tensor(unit[::-1], float64) if is_symbolic(unit) else unit[::-1]
        sizes = sizes * table(np.array(self.anchors) / units, cells)
        return concat([centres, sizes, cells[..., 4:5], cells[..., 5:] * cells[..., 4:5]], axis=-1)


def _listed(boxes: Tensor) -> Tensor:
    batch, *grid, entries = boxes.shape
    return boxes.reshape((batch, grid[0] * grid[1] * grid[2], entries))


class Yolo(Head):
    def __init__(
        self, anchors: Anchors, classes: int, scale_x_y: float, new_coords: bool, distance_power: float | None
    ) -> None:
        super().__init__(anchors, classes)
        self.scale_x_y, self.new_coords, self.distance_power = scale_x_y, new_coords, distance_power

    def forward(self, x: Tensor) -> Tensor:
        # With a table in place of slices, all this rides on the convolution before it.
        if not self.new_coords:
            x = where(self._per_channel(x, 0, 1, 0) > 0, x, functional.sigmoid(x))
        if (scale := self.scale_x_y) != 1:
            x = x * self._per_channel(x, scale, 1, 1) - self._per_channel(x, (scale - 1) / 2, 0, 0)
        return x

    def boxes(self, out: Tensor, image: Shape) -> Tensor:
        cells = self._cells(out)
        sizes = cells[..., 2:4]
        return _listed(self._placed(cells, sizes * sizes * 4 if self.new_coords else exp(sizes), image))


class GaussianYolo(Yolo):
    """Each of x, y, width and height is followed by its uncertainty, and their mean lowers the scores.

    `corner` is where x and y lie in the box: 0 at its centre, -1 at its top left and 1 at its bottom right.
    """

    entries = 9

    def __init__(
        self, anchors: Anchors, classes: int, scale_x_y: float, corner: int, distance_power: float | None
    ) -> None:
        super().__init__(anchors, classes, scale_x_y, False, distance_power)
        self.corner = corner

    def _of_anchor(self, centre: float, size: float, score: float) -> list[float]:
        return [centre, score] * 2 + [size, score] * 2 + [score] * (1 + self.classes)

    def boxes(self, out: Tensor, image: Shape) -> Tensor:
        cells = self._cells(out)
        means, certainty = cells[..., 0:8:2], 1 - cells[..., 1:8:2].mean(-1, keepdims=True)
        plain = concat([means, cells[..., 8:9], cells[..., 9:] * certainty], axis=-1)
        rows = _listed(self._placed(plain, exp(means[..., 2:]), image))
        if not self.corner:
            return rows
        return concat([rows[..., :2] - rows[..., 2:4] * (self.corner / 2), rows[..., 2:]], axis=-1)


class Region(Head):
    def __init__(self, anchors: Anchors, classes: int, softmax: bool) -> None:
        super().__init__(anchors, classes)
        self.softmax = softmax

    def forward(self, x: Tensor) -> Tensor:
        cells, sigmoid = self._cells(x), functional.sigmoid
        classes = functional.softmax(cells[..., 5:], -1) if self.softmax else sigmoid(cells[..., 5:])
        cells = concat([sigmoid(cells[..., :2]), cells[..., 2:4], sigmoid(cells[..., 4:5]), classes], axis=-1)
        return permute_dims(cells.reshape((*cells.shape[:3], x.shape[1])), (0, 3, 1, 2))

    def boxes(self, out: Tensor, image: Shape) -> Tensor:
        cells = self._cells(out)
        return _listed(permute_dims(self._placed(cells, exp(cells[..., 2:4]), out.shape[2:]), (0, 3, 1, 2, 4)))
