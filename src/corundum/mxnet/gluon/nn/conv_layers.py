"""Convolution, pooling and padding. A size is one number for all spatial axes, or one for each."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from corundum.checks import require_choice
from corundum.mxnet.gluon.block import HybridBlock
from corundum.mxnet.gluon.nn.basic_layers import activation_of, deferred

Sizes = int | Sequence[int]


class _Windows(HybridBlock):
    _axes: ClassVar[str]
    """The letters of the spatial axes."""
    _kwargs: dict[str, Any]

    def _describe(self, layout: str | None, **sizes: Any) -> None:
        """Begin the operator's attributes. The layout has channels first by default."""
        layouts = f"NC{self._axes}", f"N{self._axes}C"
        require_choice(type(self).__name__, "layout", layout or layouts[0], layouts)
        self._kwargs = {name: self._sizes(name, size) for name, size in sizes.items()}
        self._kwargs["layout"] = layout or layouts[0]

    def _sizes(self, name: str, given: Any) -> tuple[int, ...]:
        sizes = tuple(map(int, given if isinstance(given, Iterable) else [given] * len(self._axes)))
        if len(sizes) != len(self._axes):
            raise ValueError(f"{type(self).__name__}: {name} is one number or {len(self._axes)}, not {given}.")
        return sizes


class _Convolution(_Windows):
    _operator = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._describe(layout, kernel=kernel_size, stride=strides, dilate=dilation, pad=padding)
        self._kwargs |= {"num_filter": channels, "num_group": groups, "no_bias": not use_bias}
        self._channels, self._in_channels, kernel = channels, in_channels, self._kwargs["kernel"]
        outer, inner = (channels, in_channels) if self._operator == "Convolution" else (in_channels, channels)
        last = self._kwargs["layout"].endswith("C")
        shape = (outer, *kernel, inner // groups) if last else (outer, inner // groups, *kernel)
        self.weight = deferred(self, "weight", shape, weight_initializer)
        self.bias = deferred(self, "bias", (channels,), bias_initializer) if use_bias else None
        self.act = activation_of(self, activation)

    def _alias(self) -> str:
        return "conv"

    def _settings(self) -> str:
        outer, inner = self.weight.shape[0], self.weight.shape[self._kwargs["layout"].index("C")]
        inputs = inner * self._kwargs["num_group"] if self._operator == "Convolution" else outer
        sizes = "kernel_size={kernel}, stride={stride}, padding={pad}".format(**self._kwargs)
        return f"{inputs or None} -> {self._channels}, {sizes}" + (f", {self.act}" if self.act else "")

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        out = getattr(F, self._operator)(x, weight, bias, name="fwd", **self._kwargs)
        return out if self.act is None else self.act(out)


class _Transposed(_Convolution):
    _operator = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs["adj"] = self._sizes("output_padding", output_padding)


class _Pooling(_Windows):
    _kind: ClassVar[str]

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        *rest: Any,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # By position, some of MXNet's layers take the layout before ceil_mode, and others after it.
        layout = next((each for each in rest if isinstance(each, str)), layout)
        flags = [each for each in rest if not isinstance(each, str)]
        ceil_mode, count_include_pad = flags + [ceil_mode, count_include_pad][len(flags) :]
        self._describe(layout, kernel=pool_size, stride=pool_size if strides is None else strides, pad=padding)
        self._kwargs |= {"pool_type": self._kind, "global_pool": False}
        self._kwargs["pooling_convention"] = "full" if ceil_mode else "valid"
        if self._kind == "avg":
            self._kwargs["count_include_pad"] = count_include_pad

    def _alias(self) -> str:
        return "pool"

    def _settings(self) -> str:
        return "size={kernel}, stride={stride}, padding={pad}".format(**self._kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)


class _GlobalPooling(_Pooling):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, layout=layout, ceil_mode=True, **kwargs)
        self._kwargs["global_pool"] = True

    def _settings(self) -> str:
        return ""


class Conv1D(_Convolution):
    """A convolution over a sequence, which gives `channels` channels."""

    _axes = "W"


class Conv2D(_Convolution):
    """A convolution over an image, which gives `channels` channels."""

    _axes = "HW"


class Conv3D(_Convolution):
    """A convolution over a volume, which gives `channels` channels."""

    _axes = "DHW"


class Conv1DTranspose(_Transposed):
    """A transposed convolution over a sequence. Its other arguments are a convolution's."""

    _axes = "W"


class Conv2DTranspose(_Transposed):
    """A transposed convolution over an image. Its other arguments are a convolution's."""

    _axes = "HW"


class Conv3DTranspose(_Transposed):
    """A transposed convolution over a volume. Its other arguments are a convolution's."""

    _axes = "DHW"


class MaxPool1D(_Pooling):
    """The largest value in each window of a sequence."""

    _axes, _kind = "W", "max"


class MaxPool2D(_Pooling):
    """The largest value in each window of an image."""

    _axes, _kind = "HW", "max"


class MaxPool3D(_Pooling):
    """The largest value in each window of a volume."""

    _axes, _kind = "DHW", "max"


class AvgPool1D(_Pooling):
    """The mean of each window of a sequence."""

    _axes, _kind = "W", "avg"


class AvgPool2D(_Pooling):
    """The mean of each window of an image."""

    _axes, _kind = "HW", "avg"


class AvgPool3D(_Pooling):
    """The mean of each window of a volume."""

    _axes, _kind = "DHW", "avg"


class GlobalMaxPool1D(_GlobalPooling):
    """The largest value in each channel of a sequence."""

    _axes, _kind = "W", "max"


class GlobalMaxPool2D(_GlobalPooling):
    """The largest value in each channel of an image."""

    _axes, _kind = "HW", "max"


class GlobalMaxPool3D(_GlobalPooling):
    """The largest value in each channel of a volume."""

    _axes, _kind = "DHW", "max"


class GlobalAvgPool1D(_GlobalPooling):
    """The mean of each channel of a sequence."""

    _axes, _kind = "W", "avg"


class GlobalAvgPool2D(_GlobalPooling):
    """The mean of each channel of an image."""

    _axes, _kind = "HW", "avg"


class GlobalAvgPool3D(_GlobalPooling):
    """The mean of each channel of a volume."""

    _axes, _kind = "DHW", "avg"


class ReflectionPad2D(HybridBlock):
    """Mirrors an image at its edges: by `padding` at each, or by eight numbers, a pair for each axis."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = tuple(padding) if isinstance(padding, Sequence) else (0,) * 4 + (padding,) * 4

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
