"""The layer that resizes images to a size or by a factor."""

from corundum.nn.arguments import Sizes
from corundum.nn.functional.upsampling import Factors, check_resizing, interpolate
from corundum.nn.module import Module
from corundum.tensor import Tensor


class Upsample(Module):
    """Resizes images in any mode of `functional.interpolate`."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        check_resizing("Upsample", size, scale_factor, mode, align_corners)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )
