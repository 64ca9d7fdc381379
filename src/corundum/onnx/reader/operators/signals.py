"""Window functions, and Fourier transforms. A complex number is a last axis of two."""

import math

from corundum import ops
from corundum.aten.promotion import converted
from corundum.ir.dtypes import DType, float32, float64
from corundum.ir.errors import ShapeError
from corundum.onnx.reader.operators.table import operator
from corundum.tensor import Tensor


def _cosines(weights: tuple[float, ...], size: int, periodic: bool, dtype: DType, device: str) -> Tensor:
    angles = ops.arange(size, dtype=float64, device=device) * (2 * math.pi) / (size - (not periodic))
    return converted(sum(ops.cos(angles * k) * weight for k, weight in enumerate(weights)), dtype)


def _window(name: str, *weights: float) -> None:
    @operator(name)
    def window(size: int, *, periodic: bool = True, output_datatype: DType = float32, device: str) -> Tensor:
        return _cosines(weights, size, periodic, output_datatype, device)


_window("HannWindow", 0.5, -0.5)
_window("BlackmanWindow", 0.42, -0.5, 0.08)
_window("HammingWindow", 25 / 46, -21 / 46)


@operator("HammingWindow", 29)
def hamming_window(
    size: int,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    periodic: bool = True,
    output_datatype: DType = float32,
    device: str,
) -> Tensor:
    return _cosines((alpha, -beta), size, periodic, output_datatype, device)


@operator("STFT")
def stft(signal: Tensor, step: int, window: Tensor | None = None, length: int = 0, *, onesided: bool = True) -> Tensor:
    """As a product of the frames with the transform's matrix, which suits the short frames of speech."""
    length = length or (signal.shape[1] if window is None else window.shape[0])
    if step < 1 or not 0 < length <= signal.shape[1]:
        raise ShapeError(f"{signal.spec} has no frames of the length {length} and the step {step}.")
    taps, bins = (ops.arange(n, device=signal.device) for n in (length, length // 2 + 1 if onesided else length))
    angles = converted(taps[:, None] * bins % length, float64) * (2 * math.pi / length)
    cos, sin = (converted(wave(angles), signal.dtype) for wave in (ops.cos, ops.sin))
    starts = ops.arange(0, signal.shape[1] - length + 1, step, device=signal.device)
    frames = (signal if signal.ndim == 3 else signal[..., None])[:, starts[:, None] + taps]
    real, *imaginary = ops.unstack(frames if window is None else frames * window[:, None], axis=3)
    out = ops.stack([real @ cos, -(real @ sin)], axis=3)
    return out + ops.stack([imaginary[0] @ sin, imaginary[0] @ cos], axis=3) if imaginary else out
