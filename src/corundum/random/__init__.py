"""Random tensors, from one counter-based stream that eager and compiled code share."""

from corundum.random.distributions import bernoulli, integers, normal, permutation, uniform
from corundum.random.generator import get_state, manual_seed, set_state

__all__ = ["bernoulli", "get_state", "integers", "manual_seed", "normal", "permutation", "set_state", "uniform"]
