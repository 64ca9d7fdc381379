"""Random arrays. The `random_` operators take their parameters as numbers, and the `sample_` ones as arrays."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal

from corundum import ops, random
from corundum.ir.dtypes import compute_dtype, float32, is_floating
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.context import Context, device_of
from corundum.mxnet.operators.common import FloatName, require_same_shapes
from corundum.mxnet.registry import F, operator
from corundum.tensor import Tensor


def _sampler(name: str, *aliases: str, outputs: Any = 1) -> Callable[[F], F]:
    return operator(name, graph_name=f"_{name}", aliases=aliases, outputs=outputs)


def _exponential(rate: Any, size: Shape, **options: Any) -> Tensor:
    return random.exponential(1 / rate, size, **options)


def _drawn(law: Any, parameters: tuple[Any, ...], shape: Shape | None, ctx: Context | None, dtype: Any) -> Tensor:
    drawn: Tensor = law(*parameters, shape or (), dtype=dtype or float32, device=device_of(ctx))
    return drawn


def _drawn_for_each(law: Any, parameters: tuple[Tensor, ...], shape: Shape, dtype: str | None) -> Tensor:
    """Draws in `shape`, as the last axes, for each element of the parameters."""
    require_same_shapes(*parameters)
    first = parameters[0]
    wide = compute_dtype(first.dtype) if is_floating(first.dtype) else float32
    spread = (x.detach().astype(wide).reshape(x.shape + (1,) * len(shape)) for x in parameters)
    drawn: Tensor = law(*spread, first.shape + shape, dtype=dtype or float32)
    return drawn


@_sampler("random_uniform", "uniform")
def random_uniform(
    *,
    low: float = 0.0,
    high: float = 1.0,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: FloatName | None = None,
) -> Tensor:
    """Numbers spread evenly from `low` to `high`."""
    return _drawn(random.uniform, (low, high), shape, ctx, dtype)


@_sampler("sample_uniform")
def sample_uniform(low: Tensor, high: Tensor, *, shape: Shape = (), dtype: FloatName | None = None) -> Tensor:
    """`random_uniform` for each element of `low` and `high`. `shape` follows their shape."""
    return _drawn_for_each(random.uniform, (low, high), shape, dtype)


@_sampler("random_normal", "normal")
def random_normal(
    *,
    loc: float = 0.0,
    scale: float = 1.0,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: FloatName | None = None,
) -> Tensor:
    """Numbers from the normal distribution with the mean `loc` and the standard deviation `scale`."""
    require(scale >= 0, f"scale must be at least zero, not {scale}.")
    return _drawn(random.normal, (loc, scale), shape, ctx, dtype)


@_sampler("sample_normal")
def sample_normal(mu: Tensor, sigma: Tensor, *, shape: Shape = (), dtype: FloatName | None = None) -> Tensor:
    """`random_normal` for each element of `mu` and `sigma`. `shape` follows their shape."""
    return _drawn_for_each(random.normal, (mu, sigma), shape, dtype)


@_sampler("random_gamma")
def random_gamma(
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: FloatName | None = None,
) -> Tensor:
    """Numbers from the gamma distribution with the shape `alpha` and the scale `beta`."""
    return _drawn(random.gamma, (alpha, beta), shape, ctx, dtype)


@_sampler("sample_gamma")
def sample_gamma(alpha: Tensor, beta: Tensor, *, shape: Shape = (), dtype: FloatName | None = None) -> Tensor:
    """`random_gamma` for each element of `alpha` and `beta`. `shape` follows their shape."""
    return _drawn_for_each(random.gamma, (alpha, beta), shape, dtype)


@_sampler("random_exponential")
def random_exponential(
    *, lam: float = 1.0, shape: Shape | None = None, ctx: Context | None = None, dtype: FloatName | None = None
) -> Tensor:
    """Numbers from the exponential distribution with the rate `lam`."""
    return _drawn(_exponential, (lam,), shape, ctx, dtype)


@_sampler("sample_exponential")
def sample_exponential(lam: Tensor, *, shape: Shape = (), dtype: FloatName | None = None) -> Tensor:
    """`random_exponential` for each element of `lam`. `shape` follows its shape."""
    return _drawn_for_each(_exponential, (lam,), shape, dtype)


@_sampler("random_poisson")
def random_poisson(
    *, lam: float = 1.0, shape: Shape | None = None, ctx: Context | None = None, dtype: FloatName | None = None
) -> Tensor:
    """Numbers from the Poisson distribution with the mean `lam`."""
    return _drawn(random.poisson, (lam,), shape, ctx, dtype)


@_sampler("sample_poisson")
def sample_poisson(lam: Tensor, *, shape: Shape = (), dtype: FloatName | None = None) -> Tensor:
    """`random_poisson` for each element of `lam`. `shape` follows its shape."""
    return _drawn_for_each(random.poisson, (lam,), shape, dtype)


@_sampler("random_negative_binomial")
def random_negative_binomial(
    *,
    k: int = 1,
    p: float = 1.0,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: FloatName | None = None,
) -> Tensor:
    """Numbers of failures before `k` successes, each of the probability `p`."""
    return _drawn(random.negative_binomial, (k, p), shape, ctx, dtype)


@_sampler("sample_negative_binomial")
def sample_negative_binomial(k: Tensor, p: Tensor, *, shape: Shape = (), dtype: FloatName | None = None) -> Tensor:
    """`random_negative_binomial` for each element of `k` and `p`. `shape` follows their shape."""
    return _drawn_for_each(random.negative_binomial, (k, p), shape, dtype)


@_sampler("random_generalized_negative_binomial")
def random_generalized_negative_binomial(
    *,
    mu: float = 1.0,
    alpha: float = 1.0,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: FloatName | None = None,
) -> Tensor:
    """Numbers from the negative binomial distribution with the mean `mu` and the dispersion `alpha`."""
    return _drawn(random.generalized_negative_binomial, (mu, alpha), shape, ctx, dtype)


@_sampler("sample_generalized_negative_binomial")
def sample_generalized_negative_binomial(
    mu: Tensor, alpha: Tensor, *, shape: Shape = (), dtype: FloatName | None = None
) -> Tensor:
    """`random_generalized_negative_binomial` for each element of `mu` and `alpha`. `shape` follows their shape."""
    return _drawn_for_each(random.generalized_negative_binomial, (mu, alpha), shape, dtype)


@operator("_random_uniform_like")
def random_uniform_like(data: Tensor, *, low: float = 0.0, high: float = 1.0) -> Tensor:
    """`random_uniform` in the shape and the dtype of `data`."""
    return random.uniform(low, high, data.shape, dtype=data.dtype, device=data.device)


@operator("_random_normal_like")
def random_normal_like(data: Tensor, *, loc: float = 0.0, scale: float = 1.0) -> Tensor:
    """`random_normal` in the shape and the dtype of `data`."""
    return random.normal(loc, scale, data.shape, dtype=data.dtype, device=data.device)


@operator("_random_gamma_like")
def random_gamma_like(data: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """`random_gamma` in the shape and the dtype of `data`."""
    return random.gamma(alpha, beta, data.shape, dtype=data.dtype, device=data.device)


@operator("_random_exponential_like")
def random_exponential_like(data: Tensor, *, lam: float = 1.0) -> Tensor:
    """`random_exponential` in the shape and the dtype of `data`."""
    return _exponential(lam, data.shape, dtype=data.dtype, device=data.device)


@operator("_random_poisson_like")
def random_poisson_like(data: Tensor, *, lam: float = 1.0) -> Tensor:
    """`random_poisson` in the shape and the dtype of `data`."""
    return random.poisson(lam, data.shape, dtype=data.dtype, device=data.device)


@operator("_random_negative_binomial_like")
def random_negative_binomial_like(data: Tensor, *, k: int = 1, p: float = 1.0) -> Tensor:
    """`random_negative_binomial` in the shape and the dtype of `data`."""
    return random.negative_binomial(k, p, data.shape, dtype=data.dtype, device=data.device)


@operator("_random_generalized_negative_binomial_like")
def random_generalized_negative_binomial_like(data: Tensor, *, mu: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`random_generalized_negative_binomial` in the shape and the dtype of `data`."""
    return random.generalized_negative_binomial(mu, alpha, data.shape, dtype=data.dtype, device=data.device)


@_sampler("random_randint")
def random_randint(
    *,
    low: int,
    high: int,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: Literal["int32", "int64"] | None = None,
) -> Tensor:
    """Integers from `low` up to but not including `high`, by default as int32."""
    return random.integers(low, high, shape or (), dtype=dtype or "int32", device=device_of(ctx))


@_sampler("sample_multinomial", outputs=lambda a: 2 if a.get_prob else 1)
def sample_multinomial(
    data: Tensor, *, shape: Shape = (), get_prob: bool = False, dtype: Literal[FloatName, "int32", "uint8"] = "int32"
) -> list[Tensor]:
    """Classes drawn by the probabilities in the last axis, and with `get_prob` the logarithm of each draw's."""
    classes = random.categorical(data.detach(), shape)
    if not get_prob:
        return [classes.astype(dtype)]
    chosen = ops.take_along_axis(data, classes.reshape(*data.shape[:-1], prod(shape)))
    return [classes.astype(dtype), ops.log(chosen).reshape(classes.shape)]


@_sampler("shuffle")
def shuffle(data: Tensor) -> Tensor:
    """The rows in random order."""
    return random.permutation(data)
