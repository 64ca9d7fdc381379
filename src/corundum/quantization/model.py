"""`quantize`, and the module that it gives."""

import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy
from importlib import import_module
from numbers import Real
from os import PathLike
from typing import Any

from corundum.checks import require_choice
from corundum.jit import claiming, compile
from corundum.nn import Module, Parameter
from corundum.nn.parametrization import mix_in, parametrize, unwrapped
from corundum.quantization.choice import Calibration, Choice, step_back
from corundum.quantization.layers import layers_of
from corundum.quantization.reports import Report
from corundum.quantization.weight import FLOAT, INT4_WEIGHTS, INT8, INT8_WEIGHTS, SCHEMES, QuantizedWeight
from corundum.tensor import Tensor

MAX_ERRORS = {INT8: 0.08, INT8_WEIGHTS: 0.08, INT4_WEIGHTS: 1.0}
_MARGIN = 0.9


class Quantized:
    """Mixed into the class of a quantised model. A call is always compiled, as only that has integer kernels."""

    _quantization: Report
    _quantized_call: Any

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._quantized_call(*arguments, **keywords)

    def _plain_call(self, *arguments: Any, **keywords: Any) -> Any:
        return super().__call__(*arguments, **keywords)  # type: ignore[misc]

    def __copy__(self) -> Any:
        """Its call must be its own."""
        vars(twin := object.__new__(type(self))).update(vars(self))
        twin._compile_call()
        return twin

    def _compile_call(self) -> None:
        compiles = getattr(self, "_compiles_itself", False)
        self._quantized_call = self._plain_call if compiles else compile(self._plain_call)

    def _write_model_file(self, path: str | PathLike[str]) -> None:
        """What an imported model's `save` calls."""
        import_module("corundum.quantization.files").save(self, path)


def quantize(
    model: Module, scheme: str, calibration: Iterable[Any] | None = None, *, max_error: float | None = None
) -> Any:
    """A copy of `model` for inference, in the scheme "int8", "int8-weights" or "int4-weights". It compiles itself.

    `calibration` gives a few typical batches, each a tuple of arguments. Convolutions need them to run in int8. With
    them, layers are kept wider until the results' relative error is at most `max_error`: by default 0.08, or 1 at
    4 bits.

    Labels, and boxes after suppression, are measured by the layers before them.

    8-bit weights have a scale for each output, and 4-bit ones for each 32 values. In "int8", a matrix multiplication
    rounds each row of its input as it runs, and a convolution uses the calibrated range. No sample's result depends on
    the others in its batch. Tied weights stay tied. Of a recurrent layer, only the input weights are quantised, and
    those of an imported one are found only by calibration, if they are stored apart.
    """
    model = unwrapped(model)
    _check(model, scheme, calibration, max_error)
    plain, limit = frozen_copy(model), MAX_ERRORS[scheme] if max_error is None else max_error
    seen = None if calibration is None else Calibration(plain, calibration)
    layers = seen.layers if seen else layers_of(plain, ())
    if not layers:
        advice = "" if seen else " With calibration data, products with other parameters are found too."
        raise ValueError(f"quantize: {type(model).__name__} has no linear layer, convolution or embedding.{advice}")
    choices = {key: Choice(layer, *layer.forms(scheme)) for key, layer in layers.items()}
    if seen:
        seen.smooth(choice.layer for choice in choices.values() if choice.forms[0] == INT8)
        seen.estimate(choices)
    else:
        _warn_of_convolutions(choices.values())
    while True:
        weights = {x.layer.name: x.weight(x.forms[0]) for x in choices.values() if x.forms[0] != FLOAT}
        quantized = with_weights(plain, weights)
        error = seen.error_of(quantized) if seen else None
        if error is None or error <= limit or not step_back(choices.values(), 1 - _kept(limit, error)):
            break
    rows = tuple(choice.report(measured=seen is not None) for choice in choices.values())
    quantized._quantization = Report(scheme, rows, error, (_nbytes(plain), _nbytes(quantized)))
    return quantized


def report(model: Module) -> Report:
    """What `quantize` made of each layer of this model, and why."""
    if not isinstance(model, Quantized):
        raise TypeError(f"report takes what quantize gave, and this {type(model).__name__} is not quantised.")
    return model._quantization


def _kept(limit: float, error: float) -> float:
    """The share of the squared error that may stay. Where the results are not even finite, half is tried."""
    return (_MARGIN * limit / error) ** 2 if error < float("inf") else 0.5


def _check(model: Module, scheme: str, calibration: Any, max_error: Any) -> None:
    if not isinstance(model, Module):
        advice = " Import it with from_torch." if hasattr(model, "state_dict") else ""
        raise TypeError(f"quantize takes one of corundum's modules, not a {type(model).__name__}.{advice}")
    require_choice("quantize", "the scheme", scheme, SCHEMES)
    if any(isinstance(module, Quantized | QuantizedWeight) for module in model.modules()):
        raise ValueError(f"quantize: this {type(model).__name__} is quantised already. Start from the original.")
    iterates = isinstance(calibration, Iterable | None) or hasattr(calibration, "__getitem__")
    if not iterates or hasattr(calibration, "shape") or isinstance(calibration, Mapping | str):
        raise TypeError(
            f"quantize takes an iterable of batches as calibration, not a {type(calibration).__name__}. "
            "For one batch, write [(x,)]."
        )
    if max_error is not None and (calibration is None or not (isinstance(max_error, Real) and float(max_error) >= 0)):
        raise ValueError(f"quantize: max_error must be at least 0, and needs calibration data. It is {max_error!r}.")


def _warn_of_convolutions(choices: Iterable[Choice]) -> None:
    sizes = [(choice.layer.weight.size, choice.reason == "not calibrated") for choice in choices]
    if 2 * sum(size for size, left in sizes if left) > sum(size for size, _ in sizes):
        problem = "Without calibration data, convolutions get 8-bit weights but run in floats, and are no faster."
        warnings.warn(problem, stacklevel=3)


def _nbytes(model: Module) -> int:
    return sum(x.spec.nbytes for x in (*model.parameters(), *model.buffers()))


def frozen_copy(model: Module) -> Module:
    """In evaluation mode, and frozen. Its tensors share their memory with the original's until either is written."""
    tensors = [*model.parameters(), *model.buffers()]
    with claiming(reads=tensors):
        memo = {id(x): Parameter(x.detach().copy(), False) if isinstance(x, Parameter) else Tensor(x) for x in tensors}
        return deepcopy(model, memo).eval()


def with_weights(model: Module, weights: Mapping[str, QuantizedWeight]) -> Any:
    """A copy of `model` with these in the place of the parameters of these names, and of all that are tied to them."""
    return replace_weights(frozen_copy(model), weights)


def replace_weights(model: Any, weights: Mapping[str, QuantizedWeight]) -> Any:
    """As `with_weights`, in place."""
    replaced = {id(x): weights[name] for name, x in model.named_parameters() if name in weights}
    for module in list(map(unwrapped, model.modules())):
        for name, parameter in module._own(Parameter):
            if id(parameter) in replaced:
                parametrize(module, name, replaced[id(parameter)].eval())
    mix_in(model, Quantized)
    model._compile_call()
    return model
