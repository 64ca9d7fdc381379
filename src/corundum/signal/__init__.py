"""Two-dimensional convolution and cross-correlation of matrices.

Operands are tensors or NumPy arrays, and are promoted to a common floating-point dtype. Half precision is summed in
float32. `stride` is one number, or a pair for rows and columns. `alpha` is a number or a tensor with no axes. `add_to`
must have the result's shape, and may be a slice. Gradients reach every tensor among these.

Full mode pads the larger operand with zeros, so an infinity or a NaN in the smaller one can make the border NaN.
"""

from corundum.signal.filtering import conv2d, conv_size, xcorr2d, xcorr2d_reverse

__all__ = ["conv2d", "conv_size", "xcorr2d", "xcorr2d_reverse"]
