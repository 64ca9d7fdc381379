"""The parts of MXNet that are left out, and the errors that say what to do in their place.

An absent module can still be imported, as scripts import much that they do not use. Its contents are the error.
"""

import sys
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

_ROOT = "corundum.mxnet"
_COPY = "It is plain Python: copy its source from MXNet 1.9.1 into your project, and change the imports."
_DOWNLOAD = "Download the file yourself, as with urllib.request.urlretrieve."
_DETECTION = "Read the records with mx.recordio, and make the batches in a mx.gluon.data.Dataset."
_LOOP = "Write the loop or the branch in Python, in a block that is not hybridized."

_MODULES = {
    "rnn": (
        "Use the cells of mx.gluon.rnn, which unroll symbols too, or the operator mx.sym.RNN. A graph that was built "
        "with mx.rnn and saved needs neither: mx.load reads it."
    ),
    "np npx numpy numpy_extension": "Use mx.nd, or corundum's own tensors, which follow NumPy.",
    "util": "There are no NumPy-style arrays here, so write False for is_np_array().",
    "gluon.model_zoo gluon.model_zoo.vision": (
        "A network's file in MXNet's gluon/model_zoo/vision is plain Gluon: copy it into your project, change the "
        "imports, and call load_parameters on your .params file. For other pretrained networks, see corundum.models."
    ),
    "gluon.contrib gluon.contrib.nn gluon.contrib.rnn gluon.contrib.data contrib.text": _COPY,
    "gluon.contrib.estimator": "Write the training loop with mx.autograd and mx.gluon.Trainer.",
    "onnx contrib.onnx": "Use `corundum convert` or corundum.onnx, which exports what mx.load gives and loads ONNX.",
    "contrib.amp contrib.quantization": "Run the model in float32.",
    "profiler": "Call profile() on the blueprint() of an executor or a module.",
    "monitor mon": "Add the values to watch as outputs, with mx.sym.Group.",
}
_NAMES = {
    "module.BucketingModule": "Use a Gluon block, which takes sequences of any length, or a Module for each length.",
    "module.SequentialModule module.PythonModule": "Join the symbols in one Module, or use Gluon's blocks.",
    "visualization.plot_network": "mx.viz.print_summary prints the graph as a table.",
    "test_utils.download test_utils.download_model test_utils.get_cifar10 gluon.utils.download": _DOWNLOAD,
    "test_utils.get_mnist test_utils.get_mnist_iterator test_utils.get_mnist_ubyte": (
        "Download MNIST's four files yourself, and read them with mx.io.MNISTIter or mx.gluon.data.vision.MNIST."
    ),
    "image.ImageDetIter image.CreateDetAugmenter io.ImageDetRecordIter": _DETECTION,
    "io.LibSVMIter": "Read the file with scikit-learn's load_svmlight_file, and give the arrays to mx.io.NDArrayIter.",
    "ndarray.contrib.foreach ndarray.contrib.while_loop ndarray.contrib.cond": _LOOP,
    "symbol.contrib.foreach symbol.contrib.while_loop symbol.contrib.cond": _LOOP,
    "contrib.io": "Make a mx.io.DataBatch of each of the loader's batches.",
    "gluon.nn.BatchNormReLU": 'Use BatchNorm and then Activation("relu").',
    "gluon.rnn.ZoneoutCell gluon.rnn.ModifierCell gluon.loss.SDMLLoss": _COPY,
}
_ABSENT_MODULES, _ABSENT_NAMES = (
    {f"{_ROOT}.{name}": advice for names, advice in table.items() for name in names.split()}
    for table in (_MODULES, _NAMES)
)


def _explanation(module: str, name: str) -> str:
    path = f"{module}.{name}"
    advice = _ABSENT_NAMES.get(path) or _ABSENT_MODULES.get(path) or _ABSENT_MODULES.get(module)
    if advice is None:
        guesses = get_close_matches(name, getattr(sys.modules.get(module), "__all__", ()), 1, 0.8)
        advice = "".join(f"Did you mean {guess}? " for guess in guesses)
        advice += "docs/mxnet.md says what is left out, and what to use in its place."
    return f"corundum has no mx{path.removeprefix(_ROOT)}. {advice}"


def _refuse(module: str, name: str) -> NoReturn:
    raise AttributeError(_explanation(module, name))


class _Finder(MetaPathFinder, Loader):
    """Python asks it last, also about each name that `from module import name` does not find."""

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if fullname in _ABSENT_MODULES:
            return ModuleSpec(fullname, self, is_package=True)
        if fullname.startswith(f"{_ROOT}."):
            raise ModuleNotFoundError(_explanation(*fullname.rsplit(".", 1)))
        return None

    def exec_module(self, module: ModuleType) -> None:
        _explain_in(module)


def _explain_in(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_refuse, module.__name__)
    vars(module).setdefault("__path__", [])  # Only for a package does an import ask the finder.


def explain_absences() -> None:
    """Make each public module that has been imported say what to do about a name that it lacks."""
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{_ROOT}.") and "__all__" in vars(module):
            _explain_in(module)
    sys.meta_path.append(_Finder())
