"""The distributions that stand on the gamma and Poisson samplers. They work in float64, whatever they give."""

from math import inf
from typing import Any

from corundum import ops
from corundum.ir.dtypes import float32, float64, int64, uint64
from corundum.ops.arguments import ShapeLike, TensorLike, as_operand, require
from corundum.primitives.elementwise.transcendental import Sigmoid
from corundum.primitives.rejection import Poisson, RaisedGamma, Rejection
from corundum.random.arguments import first_parameter, floating_dtype, result_device, result_shape
from corundum.random.generator import draw
from corundum.tensor import Tensor


def _wide(name: str, size: ShapeLike, device: str | None, first: TensorLike, *others: TensorLike) -> list[Tensor]:
    """The parameters in float64, and in the shape of the result."""
    parameters = [first_parameter(name, first), *map(as_operand, others)]
    shape, device = result_shape(name, size, *parameters), result_device(device, *parameters)
    return [ops.broadcast_to(ops.asarray(parameter, dtype=float64, device=device), shape) for parameter in parameters]


def _sampled(method: Rejection, parameter: Tensor) -> Tensor:
    return method(draw(parameter.shape, uint64, parameter.device), parameter)


def _log_gamma_sample(shape: Tensor) -> Tensor:
    """The logarithm holds what a small shape gives, where the sample itself would be zero."""
    return ops.log(_sampled(RaisedGamma(), shape)) - abs(ops.log(draw(shape.shape, float64, shape.device))) / shape


def _counts(rate: Tensor, dtype: Any) -> Tensor:
    return _sampled(Poisson(), rate.detach()).astype(dtype)


def gamma(
    shape: TensorLike, scale: TensorLike = 1.0, size: ShapeLike = (), *, dtype: Any = float32, device: str | None = None
) -> Tensor:
    """Floats from the gamma distribution, whose mean is `shape * scale`. Only `scale` can have a gradient."""
    dtype, (shape, scale) = floating_dtype("gamma", dtype), _wide("gamma", size, device, shape, scale)
    require((shape >= 0) & (shape < inf) & (scale >= 0), "gamma needs a finite shape and a scale, of at least zero.")
    return (ops.exp(_log_gamma_sample(shape)) * scale).astype(dtype)


def beta(
    a: TensorLike, b: TensorLike, size: ShapeLike = (), *, dtype: Any = float32, device: str | None = None
) -> Tensor:
    """Floats from the beta distribution, whose mean is `a / (a + b)`."""
    dtype, (a, b) = floating_dtype("beta", dtype), _wide("beta", size, device, a, b)
    require((a > 0) & (b > 0) & (a + b < inf), "beta needs a and b to be positive and finite.")
    return Sigmoid()(_log_gamma_sample(a) - _log_gamma_sample(b)).astype(dtype)


def poisson(lam: TensorLike = 1.0, size: ShapeLike = (), *, dtype: Any = int64, device: str | None = None) -> Tensor:
    """Counts from the Poisson distribution with the mean `lam`."""
    (lam,) = _wide("poisson", size, device, lam)
    require((lam >= 0) & (lam < inf), "poisson needs a finite mean of at least zero.")
    return _counts(lam, dtype)


def negative_binomial(
    n: TensorLike, p: TensorLike, size: ShapeLike = (), *, dtype: Any = int64, device: str | None = None
) -> Tensor:
    """Counts of the failures before `n` successes, each of which has the probability `p`. `n` need not be whole."""
    n, p = (x.detach() for x in _wide("negative_binomial", size, device, n, p))
    require((n > 0) & (n < inf) & (p > 0) & (p <= 1), "negative_binomial needs a finite n > 0, and 0 < p <= 1.")
    return _counts(ops.exp(_log_gamma_sample(n)) * ((1 - p) / p), dtype)


def generalized_negative_binomial(
    mean: TensorLike, dispersion: TensorLike, size: ShapeLike = (), *, dtype: Any = int64, device: str | None = None
) -> Tensor:
    """The negative binomial with the variance `mean + dispersion * mean**2`. With no dispersion it is `poisson`."""
    mean, dispersion = (x.detach() for x in _wide("generalized_negative_binomial", size, device, mean, dispersion))
    valid = (mean >= 0) & (dispersion >= 0) & (mean + dispersion < inf)
    require(valid, "generalized_negative_binomial needs a finite mean and dispersion, of at least zero.")
    shape = 1 / dispersion
    return _counts(mean * ops.where(shape == inf, 1, ops.exp(_log_gamma_sample(shape)) * dispersion), dtype)
