"""A network with its preprocessing, and a file that says all that is needed to use the two."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, Self

from corundum import nn
from corundum.checks import require_choice
from corundum.data import Preprocessing
from corundum.ir.errors import CorundumError, FormatError, ShapeError
from corundum.ir.spec import Shape
from corundum.models.mobilenet import mobilenet_v2
from corundum.models.resnet import resnet18, resnet50
from corundum.models.small import CharacterModel, cnn, mlp
from corundum.storage.files import load, require_version, save
from corundum.tensor import Tensor

VERSION = 2
VERSION_KEY = "classifier_version"
ARCHITECTURES: dict[str, Callable[[Shape, int], nn.Module]] = {
    "mlp": lambda shape, outputs: mlp(input_shape=shape, num_classes=outputs),
    "cnn": lambda shape, outputs: cnn(input_shape=shape, num_classes=outputs),
    "resnet18": lambda shape, outputs: resnet18(in_channels=shape[0], num_classes=outputs),
    "resnet50": lambda shape, outputs: resnet50(in_channels=shape[0], num_classes=outputs),
    "mobilenet_v2": lambda shape, outputs: mobilenet_v2(in_channels=shape[0], num_classes=outputs),
    "lstm": lambda _, outputs: CharacterModel(outputs),
}

Design = Mapping[str, str]
"""The metadata from which a network can be built again: its `architecture`, and whatever that needs."""

Builder = Callable[[Design, Mapping[str, Tensor]], nn.Module]
"""From a design and its weights to the network, for architectures that this layer cannot import."""


class Predictor(nn.Module):
    """`network(preprocessing.normalize(x))`, mapping raw inputs to a score for each class, or to regression values.

    If `frozen`, the network stays in evaluation mode, so that training leaves its running statistics alone too.
    """

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, design: Design | None = None, frozen: bool = False
    ) -> None:
        super().__init__()
        self.network, self.preprocessing, self.design, self.frozen = network, preprocessing, dict(design or {}), frozen

    @property
    def architecture(self) -> str | None:
        """Its name, such as "resnet18" or "darknet", or None for a module of your own."""
        return self.design.get("architecture")

    @property
    def input_shape(self) -> Shape:
        """The shape of one sample."""
        return tuple(self.preprocessing.input_shape)

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class, or nothing for regression."""
        return tuple(self.preprocessing.classes)

    def forward(self, x: Tensor) -> Any:
        text = self.preprocessing.task == "text"
        if x.ndim != 2 if text else x.shape[1:] != self.input_shape:
            wanted = "length" if text else ", ".join(map(str, self.input_shape))
            raise ShapeError(f"This model takes inputs of shape [batch, {wanted}], not {list(x.shape)}.")
        return self.network(self.preprocessing.normalize(x))

    def train(self, mode: bool = True) -> Self:
        return super().train(False if self.frozen else mode)

    def _design(self) -> dict[str, str]:
        return {**self.design, VERSION_KEY: str(VERSION), "preprocessing": self.preprocessing.to_json()}


def new_predictor(architecture: str, preprocessing: Preprocessing) -> Predictor:
    """An untrained network that is sized to the data."""
    require_choice("A model", "its name", architecture, ARCHITECTURES)
    if architecture not in (suitable := architectures_for(preprocessing)):
        raise ShapeError(f"{architecture} does not suit this kind of data. Use {' or '.join(suitable)}.")
    network = ARCHITECTURES[architecture](tuple(preprocessing.input_shape), preprocessing.outputs)
    return Predictor(network, preprocessing, {"architecture": architecture})


def architectures_for(preprocessing: Preprocessing) -> list[str]:
    if preprocessing.task == "text":
        return ["lstm"]
    return [name for name in ARCHITECTURES if name != "lstm"] if len(preprocessing.input_shape) == 3 else ["mlp"]


def save_predictor(predictor: Predictor, path: str | PathLike[str]) -> None:
    """The tensors are the bare network's, so that they also load into that architecture in PyTorch."""
    save(predictor.network.state_dict(), path, metadata=predictor._design())


def build_predictor(
    path: str | PathLike[str],
    design: dict[str, str],
    shaped: Mapping[str, Tensor] | None,
    network: nn.Module | None,
    builders: Mapping[str, Builder] | None,
) -> Predictor:
    """With the file's weights, unless the caller gives `shaped` stand-ins for them, and will load them itself."""
    if (version := design.pop(VERSION_KEY, None)) is None:
        raise FormatError(f"{path} holds tensors but describes no model. Read it with corundum.load.")
    if version == "1":
        raise FormatError(f"{path} is in version 1 of the model format, which is not supported. Train the model again.")
    require_version(path, version, VERSION, "model")
    architecture, builders = design.get("architecture", ""), builders or {}
    if network is None and architecture not in (*ARCHITECTURES, *builders):
        named = f"the architecture {architecture!r}" if architecture else "the weights of a module of your own"
        raise FormatError(f"{path} has {named}. Open it with corundum.load_model(path, module).")
    state = load(path) if shaped is None else shaped
    try:
        preprocessing = Preprocessing.from_json(design.pop("preprocessing"))
        if network is None and architecture in builders:
            network = builders[architecture](design, state)
        elif network is None:
            network = new_predictor(architecture, preprocessing).network
        if shaped is None:
            network.load_state_dict(state)
    except KeyError as error:
        raise FormatError(f"{path} is damaged: its metadata lacks {error.args[0]}.") from None
    except (CorundumError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        raise FormatError(f"{path} does not hold the model that it describes: {error}") from None
    return Predictor(network, preprocessing, design).eval()
