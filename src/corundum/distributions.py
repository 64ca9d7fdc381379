"""Probability distributions whose parameters are tensors, with PyTorch's names and arguments.

They draw from the stream that `manual_seed` restarts. Parameters and scored values are checked, in a compiled step
too, unless `validate_args` is false.
"""

import math
from typing import Self

from corundum import ops
from corundum.ir.dtypes import compute_dtype, float64, int64, is_floating
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, broadcast
from corundum.ops.arguments import ShapeLike, TensorLike, as_floating, as_shape, promoted, require
from corundum.primitives.checks import CheckArgument
from corundum.primitives.distributions import AnyOutside, InverseCdf, PickClass
from corundum.primitives.elementwise.transcendental import Sigmoid
from corundum.primitives.nn.binary_losses import BinaryCrossEntropyWithLogits
from corundum.primitives.nn.softmax import LogSoftmax
from corundum.primitives.shape.indexing import CheckIndices
from corundum.random.distributions import standard_normal
from corundum.random.generator import draw
from corundum.tensor import Tensor, no_grad
from corundum.tensor.replay.sites import replayed

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal", "kl_divergence"]

_NAN, _NOT_POSITIVE, _NO_PROBABILITY = AnyOutside(), AnyOutside(0.0, strict=True), AnyOutside(0.0, 1.0)
_NOT_ZERO = AnyOutside(0.0, 0.0)
_LOG_ROOT_TAU = math.log(math.tau) / 2


@replayed
def _checked(x: Tensor, fault: AnyOutside, problem: str) -> None:
    CheckArgument(problem)(fault(x))


class Distribution:
    """A batch of independent distributions, of the shape `batch_shape`."""

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        self._validates = validate_args is None or validate_args

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        """Draws of the shape `[*sample_shape, *batch_shape]`, through which no gradient passes."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        """As `sample`, with gradients for the parameters. Only a continuous distribution has it."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample. Use sample, and the gradient of log_prob.")

    def log_prob(self, value: TensorLike) -> Tensor:
        """The logarithm of the probability or density of `value`, which broadcasts against the batch."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob.")

    def entropy(self) -> Tensor:
        """The entropy of each distribution of the batch, in nats."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy.")

    def _divergence(self, other: Self) -> Tensor:
        raise NotImplementedError(f"kl_divergence does not know {type(self).__name__}.")

    def _check(self, fault: AnyOutside, x: Tensor, problem: str) -> None:
        if self._validates:
            _checked(x, fault, problem)

    def _joint_shape(self, value: Tensor) -> Shape:
        if value.shape == self.batch_shape:
            return value.shape
        if (shape := broadcast(value.shape, self.batch_shape)) is None:
            name, batch = type(self).__name__, list(self.batch_shape)
            raise ShapeError(f"{name}: the value {value.spec} does not broadcast against the batch shape {batch}.")
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


def _given(who: str, probs: TensorLike | None, logits: TensorLike | None) -> Tensor:
    given = logits if probs is None else probs if logits is None else None
    if given is None:
        raise ValueError(f"{who} takes either probs or logits.")
    return as_floating(given)


def _off_the_ends(probs: Tensor) -> Tensor:
    """So that logarithms and their gradients stay finite."""
    eps = ops.finfo(probs.dtype).eps
    return probs.clip(eps, 1 - eps)


@replayed
def _log_softmax(logits: Tensor) -> Tensor:
    return LogSoftmax(logits.ndim - 1)(logits)


@replayed
def _classes_at(weights: Tensor, levels: Tensor, each: Shape) -> Tensor:
    rows = weights if weights.ndim == 2 else weights.reshape(levels.shape[0], weights.shape[-1])
    drawn = InverseCdf()(rows, levels)
    return (drawn.T if each else drawn).reshape(each + weights.shape[:-1])


@replayed
def _picked(logits: Tensor, value: Tensor, shape: Shape) -> Tensor:
    labels = CheckIndices(classes := logits.shape[-1], labels=True)(value)
    return PickClass()(logits._broadcast((*shape, classes)), labels._broadcast(shape))


@replayed
def _entropy(logits: Tensor, probs: Tensor) -> Tensor:
    return -(ops.maximum(logits, ops.finfo(logits.dtype).min) * probs).sum(-1)


class Categorical(Distribution):
    """Positions along the last axis of `probs`, which need not sum to one, or of `logits`, which may hold `-inf`."""

    def __init__(
        self, probs: TensorLike | None = None, logits: TensorLike | None = None, validate_args: bool | None = None
    ) -> None:
        given = _given("Categorical", probs, logits)
        if not (given.ndim and given.shape[-1]):
            raise ShapeError(f"Categorical of {given.spec}: it needs a last axis with at least one class.")
        super().__init__(given.shape[:-1], (), validate_args)
        self._has_logits = probs is None
        if self._has_logits:
            self._parameter = _log_softmax(given)
            self._check(_NAN, self._parameter, "Categorical needs a finite logit in each row, and no NaN or +inf.")
        else:
            self._parameter = given / given.sum(-1, keepdims=True)
            problem = "Categorical needs probs of at least zero, whose sum is positive and finite."
            self._check(_NO_PROBABILITY, self._parameter, problem)

    @property
    def probs(self) -> Tensor:
        """The probabilities, which sum to one."""
        return ops.exp(self._parameter) if self._has_logits else self._parameter

    @property
    def logits(self) -> Tensor:
        """The logarithms of `probs`. Where those were given, zero counts as the dtype's epsilon."""
        return self._parameter if self._has_logits else ops.log(_off_the_ends(self._parameter))

    @property
    def mode(self) -> Tensor:
        """The likeliest class."""
        return self._parameter.argmax(-1)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        each, rows = as_shape(sample_shape), math.prod(self.batch_shape)
        with no_grad():
            weights = self.probs
            return _classes_at(weights, draw((rows, math.prod(each)), float64, weights.device), each)

    def log_prob(self, value: TensorLike) -> Tensor:
        logits, value = self.logits, self._parameter._tensor(value)
        shape = self._joint_shape(value)
        if is_floating(value.dtype):  # Buffers of past actions often hold floats.
            if self._validates:
                require(value == value.round(), "Categorical scores whole numbers.")
            value = value.detach().astype(int64)
        return _picked(logits, value, shape)

    def entropy(self) -> Tensor:
        return _entropy(self.logits, self.probs)

    def _divergence(self, other: Self) -> Tensor:
        p, q = self.probs, other.probs
        gaps = ops.where((p == 0) | (q == 0), 0, self.logits - other.logits)
        return ops.where((p != 0) & (q == 0), math.inf, p * gaps).sum(-1)


@replayed
def _binary_cross_entropy(logits: Tensor, target: Tensor, shape: Shape) -> Tensor:
    one = logits._constant(1, compute_dtype(logits.dtype))
    losses = BinaryCrossEntropyWithLogits()(logits._broadcast(shape), target._broadcast(shape), one)
    return logits._like_floating(losses)


class Bernoulli(Distribution):
    """One with the probability `probs`, or `sigmoid(logits)`, and otherwise zero, in the dtype of the parameter."""

    def __init__(
        self, probs: TensorLike | None = None, logits: TensorLike | None = None, validate_args: bool | None = None
    ) -> None:
        self._parameter, self._has_logits = _given("Bernoulli", probs, logits), probs is None
        super().__init__(self._parameter.shape, (), validate_args)
        if self._has_logits:
            self._check(_NAN, self._parameter, "Bernoulli needs logits that are not NaN.")
        else:
            self._check(_NO_PROBABILITY, self._parameter, "Bernoulli needs probs between 0 and 1.")

    @property
    def probs(self) -> Tensor:
        """The probability of a one."""
        return Sigmoid()(self._parameter) if self._has_logits else self._parameter

    @property
    def logits(self) -> Tensor:
        """The log-odds. Where `probs` were given, they count as at least the dtype's epsilon away from 0 and 1."""
        if self._has_logits:
            return self._parameter
        probs = _off_the_ends(self._parameter)
        return ops.log(probs) - ops.log1p(-probs)

    @property
    def mean(self) -> Tensor:
        """`probs`."""
        return self.probs

    @property
    def variance(self) -> Tensor:
        """`probs * (1 - probs)`."""
        return self.probs * (1 - self.probs)

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return ops.sqrt(self.variance)

    @property
    def mode(self) -> Tensor:
        """The likelier outcome, or NaN if neither is."""
        probs = self.probs
        return ops.where(probs == 0.5, math.nan, (probs > 0.5).astype(probs.dtype))

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        with no_grad():
            probs = self.probs
            levels = draw(as_shape(sample_shape) + self.batch_shape, compute_dtype(probs.dtype), probs.device)
            heads: Tensor = levels < probs
        return heads.astype(probs.dtype)

    def log_prob(self, value: TensorLike) -> Tensor:
        value = self._parameter._tensor(value, self._parameter.dtype)
        shape = self._joint_shape(value)
        if self._validates:  # Only 0 and 1 are their own squares, and for infinity this is NaN.
            self._check(_NOT_ZERO, value * value - value, "Bernoulli scores only 0 and 1.")
        return -self._cross_entropy(value, shape)

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs, self.batch_shape)

    def _cross_entropy(self, target: Tensor, shape: Shape) -> Tensor:
        return _binary_cross_entropy(self.logits, target, shape)

    def _divergence(self, other: Self) -> Tensor:
        p, q = self.probs, other.probs
        finite = other._cross_entropy(p, other._joint_shape(p)) - self.entropy()
        return ops.where(((q == 0) | (q == 1)) & (p != q), math.inf, finite)


@replayed
def _log_density(value: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    z = (value - loc) / scale
    return z * z * -0.5 - (ops.log(scale) + _LOG_ROOT_TAU)


class Normal(Distribution):
    """The normal distribution with the mean `loc` and the positive standard deviation `scale`, which broadcast."""

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None) -> None:
        if not (isinstance(loc, Tensor) and isinstance(scale, Tensor) and loc.dtype == scale.dtype):
            loc, scale = promoted(loc, scale)
        loc, scale = loc._floating(), scale._floating()
        if (shape := loc.shape if loc.shape == scale.shape else broadcast(loc.shape, scale.shape)) is None:
            raise ShapeError(f"Normal: loc {loc.spec} and scale {scale.spec} do not broadcast.")
        super().__init__(shape, (), validate_args)
        self._loc, self._scale = loc, scale
        self._check(_NAN, loc, "Normal needs a loc that is not NaN.")
        self._check(_NOT_POSITIVE, scale, "Normal needs a scale above zero.")

    @property
    def loc(self) -> Tensor:
        """The mean, in the shape of the batch."""
        return self._loc._broadcast(self.batch_shape)

    @property
    def scale(self) -> Tensor:
        """The standard deviation, in the shape of the batch."""
        return self._scale._broadcast(self.batch_shape)

    mean = mode = loc
    stddev = scale

    @property
    def variance(self) -> Tensor:
        """The square of `scale`."""
        return self.scale**2

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        loc = self._loc
        noise = standard_normal(as_shape(sample_shape) + self.batch_shape, compute_dtype(loc.dtype), loc.device)
        return loc._like_floating(noise * self._scale + loc)

    def log_prob(self, value: TensorLike) -> Tensor:
        return _log_density(self._as_value(value), self._loc, self._scale)

    def entropy(self) -> Tensor:
        return ops.log(self.scale) + (0.5 + _LOG_ROOT_TAU)

    def cdf(self, value: TensorLike) -> Tensor:
        """The probability of at most `value`."""
        return 0.5 + 0.5 * ops.erf((self._as_value(value) - self._loc) / self._scale * math.sqrt(0.5))

    def icdf(self, value: TensorLike) -> Tensor:
        """The inverse of `cdf`."""
        return self._loc + self._scale * math.sqrt(2) * ops.erfinv(2 * self._as_value(value) - 1)

    def _as_value(self, value: TensorLike) -> Tensor:
        value = value if isinstance(value, Tensor) else self._loc._tensor(value, self._loc.dtype)
        self._joint_shape(value)
        self._check(_NAN, value._floating(), "Normal takes values that are not NaN.")
        return value

    def _divergence(self, other: Self) -> Tensor:
        ratio, gap = (self._scale / other._scale) ** 2, ((self._loc - other._loc) / other._scale) ** 2
        return 0.5 * (ratio + gap - 1 - ops.log(ratio))


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The Kullback-Leibler divergence `KL(p || q)` of two distributions of one kind, whose batches broadcast."""
    if not (isinstance(p, Distribution) and type(p)._divergence is getattr(type(q), "_divergence", None)):
        names = f"{type(p).__name__} and {type(q).__name__}"
        raise TypeError(f"kl_divergence takes two distributions of one kind, not {names}.")
    return p._divergence(q)
