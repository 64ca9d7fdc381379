"""The functions behind the layers, which take their parameters as arguments."""

from corundum.nn.functional.activations import (
    activation,
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from corundum.nn.functional.adaptive_pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from corundum.nn.functional.attention import scaled_dot_product_attention
from corundum.nn.functional.binary_losses import (
    bce_error,
    bce_loss,
    bce_loss_and_error,
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
)
from corundum.nn.functional.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from corundum.nn.functional.costs import cost
from corundum.nn.functional.ctc import ctc_loss
from corundum.nn.functional.dense import linear
from corundum.nn.functional.distances import cosine_similarity, normalize
from corundum.nn.functional.dropouts import dropout, dropout1d, dropout2d, dropout3d, gaussian_dropout
from corundum.nn.functional.embedding_bags import embedding_bag
from corundum.nn.functional.embeddings import embedding, one_hot
from corundum.nn.functional.grid_sampling import affine_grid, grid_sample
from corundum.nn.functional.losses import cross_entropy, huber_loss, kl_div, l1_loss, mse_loss, nll_loss, smooth_l1_loss
from corundum.nn.functional.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    rms_norm,
)
from corundum.nn.functional.padding import pad
from corundum.nn.functional.pixel_shuffling import pixel_shuffle, pixel_unshuffle
from corundum.nn.functional.pooling import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from corundum.nn.functional.sequences import sequence_last, sequence_mask, sequence_reverse
from corundum.nn.functional.unfolding import fold, unfold
from corundum.nn.functional.upsampling import interpolate

__all__ = [
    "activation",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bce_error",
    "bce_loss",
    "bce_loss_and_error",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "cost",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "embedding_bag",
    "fold",
    "gaussian_dropout",
    "gelu",
    "grid_sample",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sequence_last",
    "sequence_mask",
    "sequence_reverse",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
    "unfold",
]
