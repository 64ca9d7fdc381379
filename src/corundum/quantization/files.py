"""A quantised model as a tensor file: that of its original, with integers and scales in the place of weights."""

import json
from collections.abc import Callable, Mapping
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from corundum.ir.dtypes import FLOATING, as_dtype, bfloat16, float32, int8, is_floating, uint8
from corundum.ir.errors import CorundumError, FormatError
from corundum.jit import claiming
from corundum.nn import Module
from corundum.nn.parameter import hollow, without_values
from corundum.nn.parametrization import own_class, unwrapped
from corundum.quantization.model import Quantized, frozen_copy, replace_weights, report
from corundum.quantization.reports import LayerReport, Report
from corundum.quantization.rounding import GROUP
from corundum.quantization.weight import FLOAT, INT4_WEIGHTS, INT8, OPERANDS, SCHEMES, QuantizedWeight
from corundum.storage import files
from corundum.tensor import Tensor

VERSION = 1
VERSION_KEY, _CONTENT_KEY = "quantized_version", "quantized_model"
_MOST_AXES = 32

Builder = Callable[[dict[str, str], Mapping[str, Tensor], Module | None], Module]
"""From what the original says of itself, tensors of the right shapes and any network, to a module like the original."""


def save(model: Module, path: str | PathLike[str]) -> None:
    """Write what `quantize` gave to a safetensors file of its own small size, which `load_model` opens.

    An imported model's `save` writes the same file. MXNet's `save_checkpoint` and `darknet.save` write the rounded
    weights as floats.
    """
    model = unwrapped(model)
    if not issubclass(type(model), Quantized):
        raise TypeError(f"quantization.save takes what quantize gave and then a path, not a {type(model).__name__}.")
    # A subclass may compute something else than the model that its base describes.
    design = model._design() if "_design" in vars(own_class(model)) else {}
    tensors, weights, tied, firsts = dict[str, Tensor](), dict[str, Any](), dict[str, str](), dict[int, str]()

    def is_new(name: str, member: Any) -> bool:
        if (first := firsts.setdefault(id(member), name)) != name:
            tied[name] = first
        return first == name

    with claiming(reads=[*model.parameters(), *model.buffers()]):
        for name, member in _members(model).items():
            if is_new(name, member) and isinstance(member, Tensor):
                tensors[name] = member.detach()
            elif name not in tied:
                layout = {"shape": member.shape, "order": member.order, "dtype": str(member.dtype)}
                weights[name] = {"scheme": member.scheme, **layout}
                operands = zip((f"{name}.{each}" for each in OPERANDS), member.operands, strict=False)
                tensors |= {key: x.detach() for key, x in operands if is_new(key, x)}
    content = json.dumps({"weights": weights, "tied": tied, "report": report(model)._asdict()}, separators=(",", ":"))
    files.save(tensors, path, metadata={**design, VERSION_KEY: str(VERSION), _CONTENT_KEY: content})


def _members(model: Module) -> dict[str, Any]:
    """Its saved tensors and its quantised weights, under each of their names."""

    def own(module: Module) -> list[tuple[str, Any]]:
        return [] if isinstance(module, QuantizedWeight) else module._own_state() + module._own(QuantizedWeight)

    return model._designed_tensors() | dict(model._members(own, "", recurse=True, once=False))


def load(path: str | PathLike[str], network: Module | None, build: Builder) -> Any:
    """`build` is given a copy of `network`. No memory is taken for the floats of the quantised weights."""
    design = files.load_metadata(path)
    files.require_version(path, design.pop(VERSION_KEY), VERSION, "quantised model")
    tensors, _ = files.read(Path(path))
    if isinstance(network, Quantized):
        raise ValueError(f"load_model: this {type(network).__name__} is quantised already. Pass one like the original.")
    copy = None if network is None else frozen_copy(unwrapped(network))
    try:
        content = json.loads(design.pop(_CONTENT_KEY))
        weights, tensors = _weights(content, tensors)
        stand_ins = {id(weight): hollow(weight.shape, weight.dtype) for weight in weights.values()}
        with without_values():
            model = build(design, tensors | {name: stand_ins[id(weight)] for name, weight in weights.items()}, copy)
        _fill(model.eval().requires_grad_(False), tensors, weights)
        model = replace_weights(model, weights)
        model._quantization = _report(**content["report"])
    except KeyError as error:
        raise FormatError(f"{path} is damaged: it lacks {error.args[0]!r:.80}.") from None
    except (CorundumError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        if str(error).startswith(str(path)):
            raise
        wanted = "the model that it describes" if network is None else f"this {type(network).__name__}"
        raise FormatError(f"{path} does not hold {wanted}: {error!s:.600}") from None
    return model


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid.")


def _are_counts(value: Any) -> bool:
    return type(value) is list and all(type(each) is int and each >= 0 for each in value)


def _weights(content: Any, stored: Mapping[str, Any]) -> tuple[dict[str, QuantizedWeight], dict[str, Tensor]]:
    """The quantised weights, and the other tensors, under each of their names."""
    described, tied = content["weights"], content["tied"]
    _require(type(described) is type(tied) is dict, "its description")
    _require(all(isinstance(x, Tensor) for x in stored.values()), "its list of tensors")
    _require(len({*stored, *described, *tied}) == len(stored) + len(described) + len(tied), "its list of names")
    tensors = {**stored, **{name: stored[first] for name, first in tied.items() if first not in described}}
    weights = {}
    for name, layout in described.items():
        operands = [tensors.pop(key, None) for key in (f"{name}.{each}" for each in OPERANDS)]
        weights[name] = _weight(name, operands, **layout)
    return weights | {name: weights[first] for name, first in tied.items() if first in described}, tensors


def _weight(name: str, operands: list[Any], /, scheme: Any, shape: Any, order: Any, dtype: Any) -> QuantizedWeight:
    what = f"the weight {name!r:.200}"
    _require(scheme in SCHEMES and dtype in map(str, FLOATING), f"the scheme or the dtype of {what}")
    _require(_are_counts(shape) and 2 <= len(shape) <= _MOST_AXES and all(shape), f"the shape of {what}")
    _require(_are_counts(order) and sorted(order) == [*range(len(shape))], f"the order of the axes of {what}")
    rows, width, (*_, factors, zero) = shape[order[0]], prod(shape[axis] for axis in order[1:]), operands
    if scheme == INT4_WEIGHTS:
        _require(width % GROUP == 0, f"the shape of {what}")
        wanted = [(uint8, (rows, width // 2)), (bfloat16, (rows, width // GROUP))]
    else:
        wanted = [(int8, (rows, width)), (float32, (rows, 1))]
    if scheme == INT8 and factors is not None:
        fits = factors.ndim == 2 and factors.size and not (rows % factors.shape[0] or width % factors.shape[1])
        _require(fits, f"the shape of the factors of {what}")
        wanted += [(float32, factors.shape)] + [(uint8, ())] * (zero is not None)
    for role, x, spec in zip(OPERANDS, operands, [*wanted, None, None], strict=False):
        if (None if x is None else (x.dtype, x.shape)) != spec:
            found, needed = "none" if x is None else x.spec, f"{spec[0]}{list(spec[1])}" if spec else "none"
            raise ValueError(f"for its {role}, {what} needs {needed}, and has {found}.")
    return QuantizedWeight(scheme, tuple(shape), tuple(order), as_dtype(dtype), *operands[: len(wanted)])


def _fill(model: Module, tensors: Mapping[str, Tensor], weights: Mapping[str, QuantizedWeight]) -> None:
    """Give `model` the tensors, in the file's own precision, and check that it has a place for each weight."""
    parameters, places = dict(model.named_parameters(remove_duplicate=False)), dict[int, QuantizedWeight]()
    for name, weight in weights.items():
        if name not in parameters or parameters[name].shape != weight.shape:
            raise ValueError(f"there is no parameter {name!r:.200} of the shape {list(weight.shape)}.")
        if places.setdefault(id(parameters[name]), weight) is not weight:
            raise ValueError(f"the parameter {name!r:.200} is tied to another, and was not when it was quantised.")
        weight.to(parameters[name].device)
    state, designed = model._state(), model._designed_tensors()
    for name in (name for name in state if name in tensors and state[name].dtype != tensors[name].dtype):
        if not (is_floating(state[name].dtype) and is_floating(tensors[name].dtype)):
            raise ValueError(f"{name!r:.200} is of {tensors[name].dtype}, not of {state[name].dtype}.")
        if state[name].shape == tensors[name].shape:  # Otherwise loading says so.
            state[name].data = state[name].detach().astype(tensors[name].dtype)
    missing, unexpected = model.load_state_dict(tensors, strict=False)
    for kind, names, allowed in (("Missing", missing, weights), ("Unexpected", unexpected, designed)):
        if wrong := [name for name in names if name not in allowed]:
            raise ValueError(f"{kind} keys: {', '.join(wrong)}.")
    if name := next((name for name in tensors if id(parameters.get(name)) in places), ""):
        raise ValueError(f"the parameter {name!r:.200} is tied to another, and was not when it was quantised.")


def _report(scheme: Any, layers: Any, error: Any, sizes: Any) -> Report:
    rows = [LayerReport(*row) for row in layers]
    _require(scheme in SCHEMES and _are_counts(sizes) and len(sizes) == 2 and max(sizes) < 2**63, "its report")
    _require(all(each is None or type(each) is float for each in (error, *(row.error for row in rows))), "its report")
    for name, shape, form, reason, _ in rows:
        _require(type(name) is type(reason) is str and _are_counts(shape) and form in (*SCHEMES, FLOAT), "its report")
    return Report(scheme, tuple(row._replace(shape=tuple(row.shape)) for row in rows), error, tuple(sizes))
