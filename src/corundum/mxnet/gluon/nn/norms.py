"""Normalisation layers. Each learns a factor `gamma` if `scale` is set, and an offset `beta` if `center` is."""

from typing import Any

from corundum.mxnet.gluon.block import HybridBlock, at_least_float32
from corundum.mxnet.gluon.nn.basic_layers import deferred


class _Norm(HybridBlock):
    _kwargs: dict[str, Any]

    def _add_affine(self, size: int, center: bool, scale: bool, beta: Any, gamma: Any, fixed: bool = False) -> None:
        """What is not learned is frozen, and if `fixed` no `grad_req` can thaw it."""
        for name, learned, init in (("gamma", scale, gamma), ("beta", center, beta)):
            options = {"grad_req": "write" if learned else "null", "differentiable": learned or not fixed}
            setattr(self, name, deferred(self, name, (size,), init, **options))

    def _settings(self) -> str:
        shown = self._kwargs | {"in_channels": self._reg_params["gamma"].shape[0] or None}
        return ", ".join(f"{name}={value}" for name, value in shown.items())


class BatchNorm(_Norm):
    """Normalises each channel along `axis`: by the batch in training, and otherwise by running statistics."""

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum, "fix_gamma": not scale}
        self._kwargs["use_global_stats"] = use_global_stats
        self._add_affine(in_channels, center, scale, beta_initializer, gamma_initializer, fixed=True)
        for name, init in (("running_mean", running_mean_initializer), ("running_var", running_variance_initializer)):
            setattr(self, name, deferred(self, name, (in_channels,), init, differentiable=False))

    def cast(self, dtype: Any) -> None:
        """The parameters become no narrower than float32."""
        super().cast(at_least_float32(dtype))

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class InstanceNorm(_Norm):
    """Normalises each channel along `axis` of each sample."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon}
        self._add_affine(in_channels, center, scale, beta_initializer, gamma_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        axis, eps = self._kwargs.values()
        out = F.InstanceNorm(x if axis == 1 else x.swapaxes(1, axis), gamma, beta, eps=eps, name="fwd")
        return out if axis == 1 else out.swapaxes(1, axis)


class LayerNorm(_Norm):
    """Normalises each line along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon}
        self._add_affine(in_channels, center, scale, beta_initializer, gamma_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(x, gamma, beta, **self._kwargs)


class GroupNorm(_Norm):
    """Normalises each of `num_groups` groups of channels of each sample. A group has one `gamma` and one `beta`."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"num_groups": num_groups, "eps": epsilon}
        self._add_affine(num_groups, center, scale, beta_initializer, gamma_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(x, gamma, beta, **self._kwargs)
