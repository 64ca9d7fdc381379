"""PyTorch's newer weight norm and spectral norm, whose tensors lie under `module.parametrizations`."""

from dataclasses import dataclass

from corundum.nn.functional.distances import normalize
from corundum.nn.module import Module
from corundum.nn.modules.containers import ModuleDict
from corundum.nn.parametrization import Formula, M, parametrize
from corundum.nn.utils.weight_norms import PowerMethod, length_and_direction, parameter_of, weight_normed
from corundum.tensor import Tensor

__all__ = ["spectral_norm", "weight_norm"]

_FIRST_STEPS = 15


@dataclass(frozen=True)
class _Held(Formula):
    name: str

    def __call__(self, module: Module) -> Tensor:
        weight: Tensor = vars(module)["parametrizations"][self.name].forward()
        return weight


class _WeightNorm(Module):
    def __init__(self, g: Tensor, v: Tensor, dim: int | None) -> None:
        super().__init__()
        self.original0, self.original1, self.dim = g, v, dim

    def forward(self) -> Tensor:
        return weight_normed(self.original1, self.original0, self.dim)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, method: PowerMethod) -> None:
        super().__init__()
        self.original, self.method = weight, method
        if weight.ndim > 1:
            u, v = method.start(weight)
            method.advance(method.matrix(weight), u, v, _FIRST_STEPS + method.steps)
            self.add_module("0", vectors := Module())
            vectors.register_buffer("_u", u)
            vectors.register_buffer("_v", v)

    def forward(self) -> Tensor:
        weight, method = self.original, self.method
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=method.eps)
        vectors = getattr(self, "0")
        if self.training:
            method.advance(method.matrix(weight), vectors._u, vectors._v, method.steps)
        return method.normed(weight, vectors._u, vectors._v)


def _hold(module: M, name: str, source: Module) -> M:
    if "parametrizations" not in vars(module):
        module.add_module("parametrizations", ModuleDict())
    vars(module)["parametrizations"][name] = source.train(module.training)
    parametrize(module, name, _Held(name))
    return module


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """`nn.utils.weight_norm`, with the keys `parametrizations.weight.original0` and `original1`."""
    return _hold(module, name, _WeightNorm(*length_and_direction(parameter_of("weight_norm", module, name), dim), dim))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """`nn.utils.spectral_norm`, with the keys `parametrizations.weight.original`, `0._u` and `0._v`.

    The singular vectors start out close, and in training mode each read of the weight improves them.
    """
    weight = parameter_of("spectral_norm", module, name)
    return _hold(module, name, _SpectralNorm(weight, PowerMethod.checked(module, weight, n_power_iterations, eps, dim)))
