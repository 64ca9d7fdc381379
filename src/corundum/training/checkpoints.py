"""All that a run needs in order to go on as if it had never stopped."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from corundum import random
from corundum.ir.dtypes import Array, uint8
from corundum.ir.errors import FormatError
from corundum.storage.files import load, load_metadata, require_version, save
from corundum.storage.structure import flatten, restore
from corundum.training.folder import RunError
from corundum.training.loaders import checksum
from corundum.training.metrics import Metrics
from corundum.training.schedules import Schedule
from corundum.training.steps import CompiledSteps

VERSION = 1
VERSION_KEY = "checkpoint_version"
_CHECKSUM_KEY = "checksum"
_DIGESTS = {
    "samples": "the samples, or their augmentation, are not the same",
    "preprocessing": "the data has other sizes, statistics, columns or classes",
    "weights": "the model has other weights, or other ones are frozen",
}
"""The settings that are checksums, and what a change in each means."""

log = logging.getLogger(__name__)


@dataclass
class Position:
    """How far a run has come. The order of the data follows from the epoch and the batch."""

    lines: list[str] = field(default_factory=list)
    """Of `metrics.jsonl`, one for each finished epoch."""
    batch: int = 0
    """This and the next two are of the epoch that is under way."""
    samples: int = 0
    seconds: float = 0.0
    best_epoch: int = 0
    best_weights: Mapping[str, Any] | None = None

    @property
    def epoch(self) -> int:
        return len(self.lines)

    def __str__(self) -> str:
        return f"after batch {self.batch} of epoch {self.epoch + 1}" if self.batch else f"after epoch {self.epoch}"

    def record(self, number: int) -> Metrics:
        """Of a finished epoch. They count from 1."""
        record: Metrics = json.loads(self.lines[number - 1])
        return record


@dataclass(frozen=True)
class TrainingState:
    """The objects that a checkpoint is taken from, and put back into."""

    steps: CompiledSteps
    schedule: Schedule
    position: Position
    settings: dict[str, Any]
    """Whatever else decides the result, as text and numbers."""

    def save(self, path: Path, totals: list[float]) -> None:
        steps, scheduler, position = self.steps, self.schedule.scheduler, self.position
        content = {
            "settings": self.settings,
            "model": steps.model.state_dict(),
            "optimizer": steps.optimizer.state_dict(),
            "scheduler": scheduler and scheduler.state_dict(),
            "scaler": steps.scaler.state_dict(),
            "random": random.get_state(),
            "position": [position.batch, position.samples, position.seconds],
            "totals": totals,
            "best_epoch": position.best_epoch,
            "best": position.best_weights,
            "metrics": np.frombuffer("\n".join(position.lines).encode(), uint8),  # A header's size is limited.
        }
        arrays, structure = flatten(content)  # Once, as it copies from a GPU.
        metadata = {VERSION_KEY: str(VERSION), _CHECKSUM_KEY: _checksum(arrays, structure)}
        save(restore(structure, arrays), path, metadata=metadata)

    def restore(self, path: Path, content: Mapping[str, Any]) -> None:
        """Go on from what `read_checkpoint` found at `path`."""
        try:
            self._restore(path, content)
        except RunError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise FormatError(f"{path} is damaged: {type(error).__name__}: {error}") from None

    def _restore(self, path: Path, content: Mapping[str, Any]) -> None:
        steps, scheduler, position = self.steps, self.schedule.scheduler, self.position
        changes = _changes(content["settings"], self.settings)
        free = ("epochs", "clip") if scheduler else ("epochs", "clip", "lr")  # To extend a run, or to cure a NaN.
        if refused := [text for name, text in changes.items() if name not in free]:
            raise RunError(
                f"{path} is from another run: {'; '.join(refused)}. "
                "Resume with the data and the settings that it had, or choose another folder."
            )
        position.lines = content["metrics"].tobytes().decode().splitlines()
        if [json.loads(line)["epoch"] for line in position.lines] != list(range(1, position.epoch + 1)):
            raise ValueError("its epochs are out of order")
        batch, samples, seconds = content["position"]
        position.batch, position.samples, position.seconds = int(batch), int(samples), float(seconds)
        position.best_epoch, position.best_weights = int(content["best_epoch"]), content["best"]
        if (begun := position.epoch + (position.batch > 0)) > self.settings["epochs"]:
            raise RunError(f"{path} has reached epoch {begun}, so it cannot end at epoch {self.settings['epochs']}.")
        steps.model.load_state_dict(content["model"])
        steps.optimizer.load_state_dict(content["optimizer"])
        steps.scaler.load_state_dict(content["scaler"])
        steps.totals = np.array(content["totals"], float)
        random.set_state(content["random"])
        if scheduler:
            scheduler.load_state_dict(content["scheduler"])
        if "lr" in changes:
            self.schedule.scale(1)
        for text in changes.values():
            log.warning("The run goes on with another setting: %s.", text)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """With NumPy arrays for its tensors, which can be handed to other processes."""
    metadata = load_metadata(path)
    if VERSION_KEY not in metadata:
        raise FormatError(f"{path} holds tensors, but is no checkpoint of corundum's.")
    require_version(path, metadata[VERSION_KEY], VERSION, "checkpoint")
    arrays, structure = flatten(load(path))
    if _CHECKSUM_KEY in metadata and metadata[_CHECKSUM_KEY] != _checksum(arrays, structure):
        raise FormatError(f"{path} is damaged: it does not match its checksum. Put back a copy, or begin anew.")
    return dict(arrays if structure is None else restore(structure, arrays))


def _checksum(arrays: Mapping[str, Array], structure: Any) -> str:
    """safetensors has none, and a disk or a copy that spoils some weights would go unnoticed."""
    return str(checksum([json.dumps(structure).encode(), *(x.reshape(-1).view(uint8).data for x in arrays.values())]))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: _DIGESTS.get(name) or f"{name} was {old[name]}, and is now {value}"
        for name, value in new.items()
        if old[name] != value
    }
