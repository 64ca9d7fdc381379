"""Telling a network that gives features, such as a face's embedding, from one that gives scores for classes."""

import re
import textwrap
from math import prod

import numpy as np

from corundum.cli.models.model import Model
from corundum.cli.terminal import CommandError
from corundum.ir.dtypes import Array

_PASSED = re.compile(r"identity|copy|reshape|flatten|squeeze|cast|dropout|blockgrad|cost|add|mul|plus|.*_scalar|.*_add")
"""What leaves scores as scores: a change of shape, a bias or a factor."""
_SCORES = re.compile(r".*(softmax|sigmoid|logistic|svmoutput).*")
_DENSE = re.compile(r"gemm|matmul|fullyconnected|connected|dot|conv(olution(al)?)?")
_POOLING = re.compile(r".*pool.*|(reduce)?mean")
"""Some networks score each place with a convolution, and then take the mean."""
_IMAGENET_CLASSES = (1000, 1001)
"""SqueezeNet rectifies those scores first, so that only their number tells it from a network without its head."""
_FEWEST_FEATURES = 48
"""A dense layer so wide may give either. Scores that are shown as features are still right, but not the reverse."""


def gives_features(model: Model) -> bool:
    """Scores have names, or come from a softmax, or else from a dense layer. Features often have a length of 1."""
    if model.labels or model.measures or model.detects:
        return False
    operators = [name for each in model.last_operators() if not _PASSED.fullmatch(name := each.lower().lstrip("_"))]
    if operators and _SCORES.fullmatch(operators[0]):
        return False
    (noise,) = model.noise([(1, *model.input_shapes[0][1:])], np.random.default_rng(0))
    out = model.run(noise[0])[0].astype(float)
    if out.ndim < 2 or prod(out.shape) != out.shape[1]:
        return False
    last = next((name for name in operators if not _POOLING.fullmatch(name)), None)
    is_imagenet = out.size in _IMAGENET_CLASSES
    is_dense = last is None or _DENSE.fullmatch(last) or (last == "relu" and is_imagenet)
    is_wide = out.size >= _FEWEST_FEATURES and not is_imagenet
    return not is_dense or is_wide or bool(abs(np.linalg.norm(out) - 1) < 1e-5)


def features_of(model: Model, sample: Array) -> list[float]:
    features = model.run(sample)[0].ravel().astype(float)
    if not np.isfinite(features).all():
        raise CommandError(f"{model.path} gives features that are not finite. Check its weights and the preprocessing.")
    return [float(f"{x:.8g}") for x in features.tolist()]


def feature_lines(features: list[float]) -> list[str]:
    text = " ".join(f"{x:.6g}" for x in features)
    return [
        f"  {len(features):,} features",
        *(f"  {line}" for line in textwrap.wrap(text, 100, break_on_hyphens=False)),
    ]
