"""Two-dimensional convolution and cross-correlation of matrices."""

from corundum.signal.filtering import conv2d, conv_size, xcorr2d, xcorr2d_reverse

__all__ = ["conv2d", "conv_size", "xcorr2d", "xcorr2d_reverse"]
