"""What a checkpoint records of the model, the loss and the optimizer, so that no other run resumes from it."""

import inspect
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from corundum import nn
from corundum.backends.common.disk_cache import source_digest
from corundum.ir.dtypes import as_dtype
from corundum.ir.spec import Spec
from corundum.tensor import Tensor, enable_grad, grad, no_grad
from corundum.training.graph_digest import GraphDigest, canonical, digest_trace, same_graph
from corundum.training.schedules import Schedule
from corundum.training.steps import CompiledSteps
from corundum.version import __version__

_PARTS = {
    "model": "the model computes something else",
    "loss": "the loss computes something else",
    "gradients": "the gradients are computed in another way",
    "evaluation": "the model computes something else in evaluation mode",
}
"""Each builds on those before it, so the first that differs is the cause."""
_MAX_DETAILS = 3

log = logging.getLogger(__name__)


class ModelFingerprint(TypedDict):
    release: str
    """Only equal code is sure to trace a model alike."""
    batch: list[tuple[tuple[int, ...], str]]
    """The shapes and dtypes that were traced. A resumed run traces these too, whatever its own batches are."""
    graphs: dict[str, GraphDigest]
    """By part. Those that could not be traced are missing."""
    layers: dict[str, str]
    """The classes of the modules, and the arguments of corundum's layers. Being public, they outlast a release."""
    optimizer: dict[str, str]
    """Each group's parameters and settings, and the scheduler's settings."""


def fingerprint_model(
    steps: CompiledSteps, schedule: Schedule, batch: Sequence[tuple[tuple[int, ...], str]]
) -> ModelFingerprint:
    model = steps.model
    weights = {id(x): f"#{number}" for number, x in enumerate(steps.parameters)}
    saved = model.state_dict().keys()
    weights |= {id(x): name for name, x in (*model.named_buffers(), *model.named_parameters()) if name in saved}

    def training(*batch: Tensor) -> dict[str, Any]:
        model.train()
        with enable_grad():
            outputs, result = steps.forward(*batch)
            gradients = grad(result.loss, steps.parameters, allow_unused=True)
        return {"model": outputs, "loss": result.loss, "gradients": gradients}

    def evaluation(*batch: Tensor) -> dict[str, Any]:
        model.eval()
        with no_grad():
            return {"evaluation": steps.forward(*batch)}

    specs = [Spec(tuple(shape), as_dtype(dtype), steps.device) for shape, dtype in batch]
    graphs: dict[str, GraphDigest] = {}
    for function in (training, evaluation):
        try:
            graphs |= digest_trace(function, specs, [steps, *model.modules()], weights)
        except Exception:  # The step itself reports a fault, if it has one: it may run eagerly, or never evaluate.
            log.debug("The model could not be traced for its checkpoint.", exc_info=True)
    return {
        "release": f"{__version__} {source_digest('')}",
        "batch": list(batch),
        "graphs": graphs,
        "layers": dict(_layers(model)),
        "optimizer": dict(_optimizer(steps, schedule, weights)),
    }


def model_differences(old: ModelFingerprint, new: ModelFingerprint) -> list[str]:
    differences = _changed(old["optimizer"], new["optimizer"])
    if (part := changed_part(old, new)) is None and "model" in old["graphs"]:
        return differences
    layers = _changed(old["layers"], new["layers"])
    if part and old["release"] == new["release"]:
        details = layers or _changed_operations(old["graphs"].get(part), new["graphs"].get(part))
        return [f"{_PARTS[part]} ({'; '.join(details)})", *differences]
    return layers + differences


def changed_part(old: ModelFingerprint, new: ModelFingerprint) -> str | None:
    ours, theirs = old["graphs"], new["graphs"]
    return next((x for x in _PARTS if x in ours and not (x in theirs and same_graph(ours[x], theirs[x]))), None)


def _changed(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """A release may add a setting, so only those that both have count."""
    found = [f"{name} was {old[name]}, and is now {new[name]}" for name in old if new.get(name, old[name]) != old[name]]
    return found[:_MAX_DETAILS] + [f"and {len(found) - _MAX_DETAILS} more"] * (len(found) > _MAX_DETAILS)


def _changed_operations(old: GraphDigest | None, new: GraphDigest | None) -> list[str]:
    if old is None or new is None:
        return ["it fails on a batch like the run's first"]
    before, after = Counter(old["operations"]), Counter(new["operations"])
    changes = {"fewer": before - after, "more": after - before}
    found = [f"it has {word} of {', '.join(sorted(names))}" for word, names in changes.items() if names]
    return found or ["its operations have other constants, settings or operands"]


def _layers(model: nn.Module) -> Iterator[tuple[str, str]]:
    for name, module in model.named_modules():
        layer, kind = f"layer {name}" if name else "the model", module.__class__
        public = getattr(nn, kind.__name__, None) is kind
        if public or not kind.__module__.startswith("corundum."):
            yield layer, kind.__name__
        if isinstance(module, nn.Sequential):
            yield f"the length of {layer}", str(len(module))
        for key in inspect.signature(kind.__init__).parameters if public else ():
            if isinstance(value := vars(module).get(key), int | float | str | tuple):
                yield f"the {key} of {layer}", canonical(value)


def _optimizer(steps: CompiledSteps, schedule: Schedule, names: Mapping[int, str]) -> Iterator[tuple[str, str]]:
    # The rates are a setting of their own, and a scheduler may also move the momentum.
    moving = {"params", "lr", "initial_lr"} | ({"momentum", "betas"} if schedule.scheduler else set())
    yield "the number of optimized parameters", str(sum(len(x["params"]) for x in steps.optimizer.param_groups))
    for number, group in enumerate(steps.optimizer.param_groups):
        for position, parameter in enumerate(group["params"]):
            yield f"parameter {position} of the optimizer's group {number}", names.get(id(parameter), "another tensor")
        for key in sorted(group.keys() - moving):
            yield f"the {key} of the optimizer's group {number}", canonical(group[key])
    yield from _scheduler(schedule.scheduler.state_dict(), "the scheduler") if schedule.scheduler else ()


def _scheduler(state: Mapping[str, Any], owner: str) -> Iterator[tuple[str, str]]:
    for number, inner in enumerate(state.get("_schedulers", ())):
        yield from _scheduler(inner, f"{owner}'s part {number}")
    for key in sorted(state.keys() - {"_schedulers", "last_epoch", "_last_lr"}):
        yield f"the {key.lstrip('_')} of {owner}", canonical(state[key])
