"""First values for parameters. An initializer tells weights from biases and the like by the ends of their names."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from corundum.checks import require_choice
from corundum.mxnet import ndarray
from corundum.mxnet.base import require
from corundum.mxnet.catalog import Catalog
from corundum.mxnet.ndarray import NDArray, random
from corundum.nn.init import orthogonal_
from corundum.tensor import Tensor

__all__ = [
    "Bilinear",
    "Constant",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

_STATISTICS = {"moving_mean": 0, "running_mean": 0, "moving_inv_var": 0, "moving_avg": 0, "min": 0}
_STATISTICS |= {"moving_var": 1, "running_var": 1, "max": 1}


class InitDesc(str):
    """A parameter's name, with its variable's attributes. One named `__init__` chooses its own initializer."""

    attrs: Mapping[str, str]
    global_init: Any

    def __new__(cls, name: str, attrs: Mapping[str, str] | None = None, global_init: Any = None) -> Self:
        described = super().__new__(cls, name)
        described.attrs, described.global_init = attrs or {}, global_init
        return described


class Initializer:
    """The base of initializers. A subclass overrides `_init_weight`, and passes its arguments on for `dumps`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def dumps(self) -> str:
        """The JSON that `create` makes this initializer from."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda x: np.asarray(x).tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Initializer) and self.dumps() == other.dumps()

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fill `arr`, the parameter named `desc`."""
        if isinstance(desc, InitDesc) and desc.attrs.get("__init__"):
            create(desc.attrs["__init__"])._init_weight(desc, arr)
        elif kind := next((kind for kind in ("weight", "bias", "gamma", "beta") if desc.endswith(kind)), None):
            getattr(self, f"_init_{kind}")(desc, arr)
        elif statistic := next(filter(desc.endswith, _STATISTICS), None):
            arr[:] = _STATISTICS[statistic]
        else:
            self._init_default(desc, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no _init_weight method.")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"The name {name!r} does not end in weight, bias, gamma or beta, so it does not say how to initialize it. "
            "Give its variable an initializer: mx.sym.Variable(name, init=mx.init.Zero())."
        )


_catalog = Catalog(Initializer, "initializer")
register, alias, create = _catalog.register, _catalog.alias, _catalog.create


@register
@alias("zeros")
class Zero(Initializer):
    """Fills with zeros."""

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Fills with ones."""

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """Weights of `value`: a number, or an array that broadcasts to them."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    """Weights spread evenly from `-scale` to `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        random.uniform(-self.scale, self.scale, out=arr)


@register
class Normal(Initializer):
    """Normal weights with the standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        random.normal(0, self.sigma, out=arr)


@register
class Orthogonal(Initializer):
    """Weights whose rows, or columns if there are fewer, are orthogonal and `scale` long.

    They are drawn evenly from all such matrices, with either `rand_type`.
    """

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        require_choice(type(self).__name__, "rand_type", rand_type, ("uniform", "normal"))
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr.write(orthogonal_(Tensor(arr.tensor.reshape(len(arr), -1)), self.scale).reshape(arr.shape))


@register
class Xavier(Initializer):
    """Weights whose bound, or with "gaussian" whose standard deviation, is `sqrt(magnitude / fan)`.

    `factor_type` chooses the fan: "in", "out", or "avg" for their mean.
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        require_choice(type(self).__name__, "rnd_type", rnd_type, ("uniform", "gaussian"))
        require_choice(type(self).__name__, "factor_type", factor_type, ("avg", "in", "out"))
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ValueError(f"{type(self).__name__} needs a weight of at least two axes, and {name} is a vector.")
        fan_out, fan_in = (length * math.prod(arr.shape[2:]) for length in arr.shape[:2])
        fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[self.factor_type]
        law = Uniform if self.rnd_type == "uniform" else Normal
        law(math.sqrt(self.magnitude / fan))._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    """He and others' normal weights, for rectifiers whose negative side has this `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The windows with which a `Deconvolution` interpolates bilinearly."""

    def _init_weight(self, name: str, arr: NDArray) -> None:
        require(arr.ndim == 4, f"Bilinear needs a weight of four axes, and {name} has the shape {arr.shape}.")
        reach = math.ceil(arr.shape[3] / 2)
        centre = reach - (1 + reach % 2) / 2
        rows, columns = (1 - abs(np.arange(length) - centre) / reach for length in arr.shape[2:])
        arr[:] = np.outer(rows, columns)


@register
class LSTMBias(Initializer):
    """Zeros, but `forget_bias` for the second of the four gates."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = 0
        arr.reshape(4, -1)[1] = self.forget_bias


class Load:
    """Values from a dict or a `.params` file. `default_init` fills the parameters that it lacks."""

    def __init__(self, param: Any, default_init: Callable[[str, NDArray], None] | None = None) -> None:
        arrays = ndarray.load(param) if isinstance(param, str | os.PathLike) else param
        require(isinstance(arrays, Mapping), "Load needs arrays with names.")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in dict(arrays).items()}
        self.default_init = default_init

    def __call__(self, name: str, arr: NDArray) -> None:
        if name in self.param:
            shape = self.param[name].shape
            require(shape == arr.shape, f"{name} has the shape {arr.shape}, but was saved with {shape}.")
            arr[:] = self.param[name]
        elif self.default_init is not None:
            self.default_init(name, arr)
        else:
            raise ValueError(f"{name} is not among the loaded parameters, and there is no default_init.")


class Mixed:
    """For each parameter, the initializer of the first regular expression that matches the start of its name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Callable[[str, NDArray], None]]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        chosen = next((initializer for pattern, initializer in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ValueError(f'No pattern matches {name!r}. End the patterns with ".*" and a default initializer.')
        chosen(name, arr)
