"""Dense layers and embeddings, dropout and flattening."""

from typing import Any

from corundum.ir.spec import Shape
from corundum.mxnet.gluon.base import Block
from corundum.mxnet.gluon.block import HybridBlock
from corundum.mxnet.gluon.nn.activations import Activation
from corundum.mxnet.gluon.parameter import Parameter


def deferred(block: Block, name: str, shape: Shape, init: Any, **options: Any) -> Parameter:
    """A parameter of `block`, in whose shape a length of 0 waits for the first input."""
    return block.params.get(name, shape=shape, init=init, allow_deferred_init=True, **options)


def activation_of(block: Block, name: str | None) -> Activation | None:
    with block.name_scope():
        return None if name is None else Activation(name, prefix=f"{name}_")


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`. `flatten` merges all axes but the first, and without it the last is used."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._flatten = units, flatten
        self.weight = deferred(self, "weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = deferred(self, "bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
        self.act = activation_of(self, activation)

    def _settings(self) -> str:
        return f"{self.weight.shape[1] or None} -> {self._units}, {self.act or 'linear'}"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        options = {"no_bias": bias is None, "num_hidden": self._units, "flatten": self._flatten}
        out = F.FullyConnected(x, weight, bias, name="fwd", **options)
        return out if self.act is None else self.act(out)


class Embedding(HybridBlock):
    """A learned vector of `output_dim` numbers for each index below `input_dim`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype, "sparse_grad": sparse_grad}
        options = {"dtype": dtype, "grad_stype": "row_sparse" if sparse_grad else "default"}
        self.weight = deferred(self, "weight", (input_dim, output_dim), weight_initializer, **options)

    def _settings(self) -> str:
        return "{input_dim} -> {output_dim}, {dtype}".format(**self._kwargs)

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)


class Dropout(HybridBlock):
    """In training, zeroes each element with the probability `rate`. Along `axes`, all share one draw."""

    def __init__(self, rate: float, axes: Shape = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def _settings(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate > 0 else F.identity(x)


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.flatten(x)
