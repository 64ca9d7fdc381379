"""Random tensors. They come from corundum's stream, so they have PyTorch's distributions but not its numbers."""

import math
from collections.abc import Sequence
from typing import Any

from corundum import ops, random
from corundum.aten.creation import placement
from corundum.aten.promotion import Operand, converted
from corundum.aten.table import operator
from corundum.ir.dtypes import float32, float64, int64
from corundum.ops.arguments import require
from corundum.tensor import Tensor


def _like(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(("dtype", "device"), placement(options, x.dtype, x.device), strict=True))


@operator("rand rand.generator")
def rand(size: Sequence[int], **options: Any) -> Tensor:
    dtype, device = placement(options)
    return random.uniform(size=size, dtype=dtype, device=device)


@operator("randn randn.generator")
def randn(size: Sequence[int], **options: Any) -> Tensor:
    dtype, device = placement(options)
    return random.normal(size=size, dtype=dtype, device=device)


@operator("randint.low randint.low_generator")
def randint(low: int, high: int, size: Sequence[int], **options: Any) -> Tensor:
    dtype, device = placement(options, int64)
    return converted(random.integers(low, high, size, device=device), dtype)


@operator("randperm randperm.generator")
def randperm(n: int, **options: Any) -> Tensor:
    dtype, device = placement(options, int64)
    return converted(ops.argsort(random.uniform(size=(n,), dtype=float64, device=device)), dtype)


@operator("randint_like.low_dtype")
def randint_like(self: Tensor, low: int, high: int, **options: Any) -> Tensor:
    return randint(low, high, self.shape, **_like(self, options))


operator("randint randint.generator")(lambda high, size, **options: randint(0, high, size, **options))
operator("randint_like")(lambda self, high, **options: randint_like(self, 0, high, **options))
operator("rand_like")(lambda self, **options: rand(self.shape, **_like(self, options)))
operator("randn_like")(lambda self, **options: randn(self.shape, **_like(self, options)))


@operator("uniform")
def uniform(self: Tensor, low: float = 0.0, /, to: float = 1.0, **options: Any) -> Tensor:
    return random.uniform(low, to, self.shape, **_like(self, options))


@operator("exponential")
def exponential(self: Tensor, lambd: float = 1.0, **options: Any) -> Tensor:
    return random.exponential(1 / lambd, self.shape, **_like(self, options))


@operator("normal_functional")
def normal_like(self: Tensor, mean: float = 0.0, std: float = 1.0, **options: Any) -> Tensor:
    return random.normal(mean, std, self.shape, **_like(self, options))


@operator("normal.float_float")
def normal_of_size(mean: float, std: float, size: Sequence[int], **options: Any) -> Tensor:
    return randn(size, **options) * std + mean


@operator("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def normal(mean: Operand, std: Operand = 1.0, **options: Any) -> Tensor:
    """As in PyTorch, it passes no gradient."""
    like = mean if isinstance(mean, Tensor) else converted(std, None)
    require(std >= 0, "normal needs a deviation of at least zero.")
    return random.normal(mean, std, **_like(like, options)).detach()


@operator("bernoulli bernoulli.p bernoulli.Tensor")
def bernoulli(self: Tensor, p: Operand | None = None, **options: Any) -> Tensor:
    return random.bernoulli(self if p is None else p, self.shape, **_like(self, options))


@operator("poisson")
def poisson(self: Tensor, generator: None = None) -> Tensor:
    return converted(random.poisson(self.detach()), placement({"generator": generator}, self.dtype)[0])


@operator("multinomial")
def multinomial(self: Tensor, num_samples: int, replacement: bool = False, **options: Any) -> Tensor:
    _, device = placement(options, device=self.device)
    if replacement or num_samples == 1:
        return random.categorical(self, num_samples)
    require((self >= 0).all() & (self.sum(-1) > 0).all(), "multinomial needs weights with a positive sum.")
    # Each class waits an exponential time with its weight as the rate, and the earliest are drawn.
    return ops.top_k(self.detach() / random.exponential(size=self.shape, dtype=float32, device=device), num_samples)[1]


@operator("log_normal")
def log_normal(self: Tensor, mean: float = 1.0, std: float = 2.0, **options: Any) -> Tensor:
    return ops.exp(normal_like(self, mean, std, **options))


@operator("cauchy")
def cauchy(self: Tensor, median: float = 0.0, sigma: float = 1.0, **options: Any) -> Tensor:
    return ops.tan(uniform(self, -math.pi / 2, math.pi / 2, **options)) * sigma + median


@operator("geometric")
def geometric(self: Tensor, p: float, **options: Any) -> Tensor:
    waits = exponential(self, -math.log1p(-p), dtype=float64, **options)
    return converted(ops.floor(waits) + 1, self.dtype)
