"""The error for a file that is whole, and that corundum cannot run."""

from corundum.ir.errors import FormatError


class UnsupportedModelError(FormatError, NotImplementedError):
    """An ONNX file needs operators, attributes or types that corundum lacks. The message lists them all.

    The refused types are strings, complex numbers, 8-bit floats, types of less than 8 bits other than int4 and uint4
    weights, sparse tensors, optionals, and sequences as the model's inputs or outputs.

    The refused operators are `DFT`, `MelWeightMatrix`, `DeformConv`, `MaxRoiPool`, `LinearAttention`,
    `CausalConvWithState`, `GroupedMatMul`, `BitCast`, `Pack`, `Unpack`, `DequantizePacked`, `Bernoulli`, `Multinomial`,
    `SequenceMap`, `ImageDecoder`, `TfIdfVectorizer`, `QAttention`, and those of other domains, such as `ai.onnx.ml`.

    The refused settings are a random `seed`; batch norm's training mode; peepholes, clipping and unusual activations in
    recurrent layers; `RoiAlign` by maxima; `MatMulNBits` with 2 bits or `g_idx`; `channels_last` in quantised pools;
    and `AveragePool` with `ceil_mode`, `count_include_pad` and dilations together, on which runtimes disagree.
    """
