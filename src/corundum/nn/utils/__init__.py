"""Gradient clipping, weight and spectral norm, and the padding of sequences. All work inside a compiled step."""

from corundum.nn.utils import parametrizations, rnn
from corundum.nn.utils.clipping import clip_grad_norm_, clip_grad_value_
from corundum.nn.utils.weight_norms import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parametrizations",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "weight_norm",
]
