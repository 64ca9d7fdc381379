"""Any MODEL of the command line, with its weights, behind one interface."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from corundum.cli.models.model import Model
from corundum.cli.terminal import CommandError
from corundum.ir.spec import Shape
from corundum.training.folder import RunFolder

_FORMATS = {
    (".safetensors",): ("native", "open_tensor_file"),
    (".onnx",): ("onnx", "OnnxModel"),
    (".cfg",): ("darknet", "DarknetModel"),
    (".json", ".tar.gz", ".tgz", ".tar"): ("mxnet", "MXNetModel"),
}
"""By the ends of their names. Each is imported when it is needed, as a front end would slow every command's start."""
_GRAPHS = {".weights": ".cfg", ".params": "-symbol.json"}


def open_model(path: Path, weights: Path | None, shapes: Sequence[Shape], *, untrained: bool = False) -> Model:
    """The model for inputs of these shapes, or else of its own. With `untrained` it needs no weights."""
    if (saved := RunFolder(path).model).is_file():
        path = saved
    for file in filter(None, (path, weights)):
        file.stat()  # Raises if it is missing, whatever its name.
    for endings, (module, kind) in _FORMATS.items():
        if path.name.lower().endswith(endings):
            model: Model = getattr(import_module(f"{__name__}.{module}"), kind)(path, weights, shapes, untrained)
            return model
    if graph := _GRAPHS.get(path.suffix):
        raise CommandError(f"{path} holds only weights. Give the network's {graph} as MODEL, and this as --weights.")
    raise CommandError(f"{path} is not named as a model is: .safetensors, .onnx, -symbol.json, .tar.gz or .cfg.")
