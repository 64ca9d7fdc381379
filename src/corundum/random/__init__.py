"""Random tensors, from one counter-based stream that eager and compiled code share.

Except in `integers`, parameters may be tensors, which broadcast with each other and with `size`. Gradients reach the
parameters of `uniform`, `normal` and `exponential`.

The generator is SplitMix64. Without a seed it starts from the system's entropy. A forked child continues its parent's
stream.
"""

from corundum.random.distributions import bernoulli, categorical, exponential, integers, normal, permutation, uniform
from corundum.random.generator import get_state, manual_seed, set_state
from corundum.random.rejection import beta, gamma, generalized_negative_binomial, negative_binomial, poisson

__all__ = [
    "bernoulli",
    "beta",
    "categorical",
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "get_state",
    "integers",
    "manual_seed",
    "negative_binomial",
    "normal",
    "permutation",
    "poisson",
    "set_state",
    "uniform",
]
