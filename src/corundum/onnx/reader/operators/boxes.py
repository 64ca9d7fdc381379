"""Box suppression and regions of interest."""

import math
from typing import Literal

from corundum import ops, vision
from corundum.aten.promotion import converted
from corundum.onnx.reader.operators.table import Floats, Ints, operator
from corundum.tensor import Tensor


@operator("NonMaxSuppression", splits=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Ints = (),
    overlap: Floats = (),
    least: Floats = (),
    *,
    center_point_box: bool = False,
) -> Tensor:
    """Each of the three settings is one number, or none."""
    if center_point_box:
        boxes = vision.box_convert(boxes, "cxcywh", "xyxy")
    corners = boxes[..., :2], boxes[..., 2:]
    boxes = ops.concat([ops.minimum(*corners), ops.maximum(*corners)], axis=-1)
    found = vision.suppress(boxes, scores, [*overlap, 0.0][0], score_threshold=[*least, -math.inf][0])
    survivors = found.survivors[..., : max([*most, 0][0], 0)]
    samples, classes, ranks = ops.nonzero(survivors >= 0)
    return ops.stack([samples, classes, survivors[samples, classes, ranks]], axis=1)


def _enter(since: int, default: Literal["half_pixel", "output_half_pixel"]) -> None:
    @operator("RoiAlign", since)
    def roi_align(
        x: Tensor,
        regions: Tensor,
        samples: Tensor,
        *,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = default,
        mode: Literal["avg"] = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Tensor:
        boxes = ops.concat([converted(samples, regions.dtype)[:, None], regions], axis=1)
        aligned = coordinate_transformation_mode == "half_pixel"
        return vision.roi_align(x, boxes, (output_height, output_width), spatial_scale, sampling_ratio or -1, aligned)


_enter(10, "output_half_pixel")
_enter(16, "half_pixel")
