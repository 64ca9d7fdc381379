"""Comparing a model with its ONNX file in ONNX Runtime."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corundum import nn
from corundum.cli.models.model import Model, Stages, outputs_of
from corundum.cli.terminal import CommandError
from corundum.ir.dtypes import Array, float64
from corundum.jit import compile

TOLERANCE = 1e-4
_INTEGER_TOLERANCE = 1e-1
_LARGEST_STRIDE = 128


def tolerance_of(model: Model) -> float:
    """An int8 model rounds its activations. A last bit may tip one over to the next step, and that one many more."""
    rounds = model.quantization and any(layer.scheme == "int8" for layer in model.quantization.layers)
    return _INTEGER_TOLERANCE if rounds else TOLERANCE


def open_session(runtime: Any, path: Path) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # It would print its errors, as well as raise them.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle, it leaves the cores to corundum.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # Or it rounds layers' inputs too.
    return _in_runtime(runtime.InferenceSession, path, options, providers=["CPUExecutionProvider"])


def _in_runtime(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:  # Its errors share no other base.
        raise CommandError(f"ONNX Runtime cannot run the result, so nothing was written: {error}") from None


def largest_difference(model: Model, module: nn.Module, session: Any) -> float:
    """Each as a share of its output's largest value, or of 1 if that is more."""
    compiled, differences = compile(module), list[float]()
    for inputs in _noise(model, session, seed=0):
        getattr(module, "reset_state", lambda: None)()
        differences += map(difference, outputs_of(compiled, inputs), _theirs(session, inputs))
    return max(differences)


def largest_in_stages(model: Model, stages: Stages, scoring: Any, whole: Any) -> float:
    """For a detector, given the sessions of its first stage and of all of it.

    Rounding in the network decides between boxes that score alike. So the first stage is compared on its own, and
    then corundum chooses from the runtime's scores, which must give the same boxes in the same order.
    """
    choosing = compile(stages.choosing)

    def of_boxes(seed: int) -> float:
        return max(
            difference(ours, theirs, apart=True)
            for inputs in _noise(model, whole, seed)
            for ours, theirs in zip(
                outputs_of(choosing, [*inputs, *_theirs(scoring, inputs)]), _theirs(whole, inputs), strict=True
            )
        )

    # An overlap can still lie within rounding of the limit. That is rare, whereas a fault shows again on other noise.
    boxes = first if (first := of_boxes(0)) <= TOLERANCE else of_boxes(1)
    return max(largest_difference(model, stages.scoring, scoring), boxes)


def _noise(model: Model, session: Any, seed: int) -> Iterator[list[Array]]:
    """Inputs in the model's own shapes, and then with every dynamic axis longer."""
    generator = np.random.default_rng(seed)
    larger = [
        tuple(map(longer, shape, port.shape))
        for shape, port in zip(model.input_shapes, session.get_inputs(), strict=True)
    ]
    for shapes in dict.fromkeys((tuple(model.input_shapes), tuple(larger))):
        yield model.noise(shapes, generator)


def longer(length: int, declared: int | str | None) -> int:
    """A network with strides may take only multiples of a power of two, so a side grows by one that it has."""
    if not isinstance(declared, str):
        return length
    return length + (1 if declared in ("batch", "steps") else min(length & -length, _LARGEST_STRIDE))


def _theirs(session: Any, inputs: Sequence[Array]) -> list[Array]:
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return list(_in_runtime(session.run, None, feed))


def difference(ours: Array, theirs: Array, *, apart: bool = False) -> float:
    """As a share of the largest value, or `apart` of each value, so that a class's number hides no error in a score."""
    if ours.shape != theirs.shape:
        return np.inf
    sizes = np.where(np.isfinite(ours), np.abs(ours.astype(float64)), 0).clip(1)
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(ours.astype(float64) - theirs), nan=np.inf, posinf=np.inf)
    gaps = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, gaps)
    return float((gaps / (sizes if apart else sizes.max(initial=1))).max(initial=0))
