"""Weight norm and spectral norm: a weight that is computed from other tensors whenever it is read.

PyTorch has each in two forms, with other keys in the state dict. The older is here, beside what both share.
"""

from dataclasses import dataclass
from typing import Any

from corundum import random
from corundum.checks import between, count
from corundum.linalg import vector_norm
from corundum.nn.functional.distances import normalize
from corundum.nn.module import Module
from corundum.nn.modules.convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from corundum.nn.parameter import Parameter
from corundum.nn.parametrization import Formula, M, parametrize
from corundum.ops import moveaxis
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor, no_grad


def norm_except(v: Tensor, dim: int | None, order: float = 2) -> Tensor:
    """In PyTorch, -1 stands for no axis here, as None does."""
    if dim is None or dim == -1:
        return vector_norm(v, ord=order)
    axis = normalize_axis(dim, v.ndim)
    return (
        vector_norm(v, axis=[i for i in range(v.ndim) if i != axis], keepdims=True, ord=order) if v.ndim > 1 else abs(v)
    )


def weight_normed(v: Tensor, g: Tensor, dim: int | None) -> Tensor:
    return v * (g / norm_except(v, dim))


def parameter_of(who: str, module: Module, name: str) -> Parameter:
    if not isinstance(module, Module):
        raise TypeError(f"{who} takes a module, not a {type(module).__name__}.")
    if isinstance(found := vars(module).get(name), Formula):
        raise ValueError(f"{who}: {type(module).__name__}.{name} is normalised already.")
    if not isinstance(found, Parameter):
        raise ValueError(f"{who}: {type(module).__name__} has no parameter {name!r}.")
    return found


def length_and_direction(weight: Parameter, dim: int | None) -> tuple[Parameter, Parameter]:
    values = weight.detach()
    return Parameter(norm_except(values, dim), weight.requires_grad), Parameter(values.copy(), weight.requires_grad)


@dataclass(frozen=True)
class PowerMethod:
    """Keeps `u` and `v` near the first singular vectors of a weight, as a matrix whose rows run along `axis`."""

    axis: int
    steps: int
    eps: float

    @classmethod
    def checked(cls, module: Module, weight: Tensor, steps: int, eps: float, dim: int | None) -> "PowerMethod":
        if dim is None:  # The axis of the outputs.
            dim = int(isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d) and weight.ndim > 1)
        steps, eps = count("spectral_norm", "n_power_iterations", steps), between("spectral_norm", "eps", eps)
        return cls(normalize_axis(dim, weight.ndim), steps, eps)

    def matrix(self, weight: Tensor) -> Tensor:
        return moveaxis(weight, self.axis, 0).reshape(weight.shape[self.axis], -1)

    def start(self, weight: Tensor) -> list[Tensor]:
        vectors = (random.normal(size=n, dtype=weight.dtype, device=weight.device) for n in self.matrix(weight).shape)
        return [normalize(vector, dim=0, eps=self.eps) for vector in vectors]

    def advance(self, matrix: Tensor, left: Tensor, right: Tensor, steps: int) -> None:
        with no_grad():
            for _ in range(steps):
                left.copy_(normalize(matrix @ right, dim=0, eps=self.eps))
                right.copy_(normalize(left @ matrix, dim=0, eps=self.eps))

    def normed(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return weight / (u @ (self.matrix(weight) @ v))


@dataclass(frozen=True)
class _WeightNorm(Formula):
    name: str
    dim: int | None

    def __call__(self, module: Module) -> Tensor:
        return weight_normed(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)


@dataclass(frozen=True)
class _SpectralNorm(Formula):
    name: str
    method: PowerMethod

    def _tensors(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v")]

    def __call__(self, module: Module) -> Tensor:
        return self.method.normed(*self._tensors(module))

    def before_forward(self, module: Module, _: Any) -> None:
        if module.training:
            weight, u, v = self._tensors(module)
            self.method.advance(self.method.matrix(weight).T, v, u, self.method.steps)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the length and the direction of a weight apart, as the parameters `weight_g` and `weight_v`.

    There is a length for each position along `dim`, or with None one for all. Make the optimizer afterwards.
    """
    g, v = length_and_direction(parameter_of("weight_norm", module, name), dim)
    module.register_parameter(f"{name}_g", g)
    module.register_parameter(f"{name}_v", v)
    parametrize(module, name, _WeightNorm(name, dim))
    return module


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight, now `weight_orig`, by its largest singular value, as a matrix whose rows run along `dim`.

    In training mode, each call of the module improves the singular vectors, the buffers `weight_u` and `weight_v`.
    """
    weight = parameter_of("spectral_norm", module, name)
    formula = _SpectralNorm(name, PowerMethod.checked(module, weight, n_power_iterations, eps, dim))
    module.register_parameter(f"{name}_orig", weight)
    for suffix, vector in zip("uv", formula.method.start(weight), strict=True):
        module.register_buffer(f"{name}_{suffix}", vector)
    parametrize(module, name, formula)
    module.register_forward_pre_hook(formula.before_forward)
    return module


def _remove(who: str, module: Module, name: str, kind: type[Formula], suffixes: tuple[str, ...]) -> Any:
    if not isinstance(formula := vars(module).get(name), kind):
        raise ValueError(f"remove_{who}: nn.utils.{who} was not applied to {type(module).__name__}.{name}.")
    trained = getattr(module, f"{name}_{suffixes[0]}").requires_grad
    setattr(module, name, Parameter(formula(module).detach(), trained))
    for suffix in suffixes:
        delattr(module, f"{name}_{suffix}")
    return formula


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `nn.utils.weight_norm`. The weight becomes a parameter with its present values."""
    _remove("weight_norm", module, name, _WeightNorm, ("v", "g"))
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `nn.utils.spectral_norm`. The weight becomes a parameter with its present values."""
    formula = _remove("spectral_norm", module, name, _SpectralNorm, ("orig", "u", "v"))
    module._hooks = tuple(hook for hook in module._hooks if hook.function != formula.before_forward)
    return module
