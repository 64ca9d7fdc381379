"""What `from_torch`'s module saves."""

from collections.abc import Sequence
from importlib import import_module
from itertools import count
from pathlib import Path

import numpy as np

from corundum import nn
from corundum.cli.models.model import Model
from corundum.cli.terminal import CommandError
from corundum.finetune import load_model
from corundum.ir.dtypes import Array, DType, as_dtype
from corundum.ir.spec import Shape
from corundum.pytorch.module import ImportedModule, modes_of
from corundum.pytorch.structure import Structure, describe, rebuild
from corundum.storage import files
from corundum.tensor import Tensor


class _Flat(nn.Module):
    """It takes and gives tensors alone, however the model nests them. Its other arguments are those of `arguments`."""

    def __init__(self, network: ImportedModule, arguments: Structure) -> None:
        super().__init__()
        self.network, self._arguments = network, arguments

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = self.network._signature.call(rebuild(self._arguments, iter(inputs)))
        describe(self.network(*args, **kwargs), outputs := list[Tensor](), lambda x: isinstance(x, Tensor))
        return tuple(outputs)


class PyTorchModel(Model):
    """It is called as in the first of its graphs for evaluation."""

    format = "PyTorch"
    module: _Flat

    def __init__(self, path: Path, weights: Path | None, shapes: Sequence[Shape], untrained: bool) -> None:
        super().__init__(path, weights or path, shapes)
        network = load_model(path)
        if weights:
            network.load_state_dict(files.load(weights))
        modes = modes_of(network._parts())
        variant = next((x for x in network._variants.known if x.situation.training == modes), None)
        if variant is None:
            raise CommandError(f"{path} was not imported in evaluation mode.")
        self._inputs, arguments = variant.situation.inputs, variant.situation.arguments
        self.module = _Flat(network, arguments).eval()
        self.input_names = [name for key, part in zip(*arguments[2:], strict=True) for name in _names(key, part)]

    @property
    def network(self) -> nn.Module:
        return self.module.network

    def quantize(self, scheme: str, batches: Sequence[Sequence[Array]] | None, max_error: float | None) -> None:
        named = batches and [rebuild(self.module._arguments, iter(batch)) for batch in batches]
        quantization = import_module("corundum.quantization")
        calls = named and [quantization.calibration.Arguments(*self.module.network._signature.call(x)) for x in named]
        self.module.network = quantization.quantize(self.network, scheme, calls, max_error=max_error)

    def _own_shapes(self) -> Sequence[None]:
        return [None] * len(self._inputs)

    @property
    def input_dtypes(self) -> list[DType]:
        return [as_dtype(dtype) for dtype, _ in self._inputs]

    def noise(self, shapes: Sequence[Shape], generator: np.random.Generator) -> list[Array]:
        return self._with_plain_integers(super().noise(shapes, generator))

    def for_tuning(self) -> nn.Module:
        raise CommandError(f"{self.path} was imported from PyTorch. Open it with load_model, and train it with fit.")

    def save_weights(self, path: Path) -> None:
        files.save(self.module.network.state_dict(), path)


def _names(name: str, structure: Structure) -> list[str]:
    """One for each tensor in an argument."""
    if len(structure) < 3:
        return [name] if structure[0] == "leaf" else []
    _, _, keys, parts = structure
    return [each for key, part in zip(keys or count(), parts, strict=False) for each in _names(f"{name}.{key}", part)]
