"""All that a run needs in order to go on as if it had never stopped."""

import errno
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from corundum import random
from corundum.ir.dtypes import Array, uint8
from corundum.ir.errors import FormatError
from corundum.storage import files
from corundum.storage.checksums import crc32
from corundum.storage.files import NewerVersionError, require_version
from corundum.storage.streaming import row_major_chunks
from corundum.storage.structure import flatten
from corundum.tensor import Tensor, no_grad
from corundum.training.data_fingerprint import DataFingerprint, data_differences, fingerprint_data
from corundum.training.folder import RunError, RunFolder
from corundum.training.loaders import Loaders
from corundum.training.metrics import Metrics
from corundum.training.model_fingerprint import ModelFingerprint, changed_part, fingerprint_model, model_differences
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


@dataclass
class TrainingState:
    """The objects that a checkpoint is taken from, and put back into. Only the leader keeps the fingerprints."""

    steps: CompiledSteps
    schedule: Schedule
    loaders: Loaders
    position: Position
    settings: dict[str, Any]
    """Whatever else decides the result, as text and numbers."""
    models: list[ModelFingerprint] = field(default_factory=list)
    """As the run began, and after the latest callbacks, which may change a layer. A run may resume with either."""
    data: dict[str, DataFingerprint] = field(default_factory=dict)
    """By split."""

    def record_data(self) -> None:
        self.data = self.data or {name: fingerprint_data(loader) for name, loader in self.loaders.splits.items()}

    def record_model(self, batch: Any) -> None:
        """Before the first step, with its batch."""
        if not self.models:
            shapes = [(x.shape, str(x.dtype)) for x in self.steps.to_device(batch)]
            self.models = [fingerprint_model(self.steps, self.schedule, shapes)]

    def share_first_shapes(self, batch: Any) -> None:
        """Tell every rank's steps those of the run's first batch, which is this one unless it was recorded."""

        def shapes() -> list[list[int]]:
            recorded = [shape for shape, _ in self.models[0]["batch"]] if self.models else None
            return list(map(list, recorded or [x.shape for x in self.steps.to_device(batch)]))

        self.steps.first_shapes = self.steps.first_shapes or self.steps.ranks.on_leader(shapes)

    def record_changed_model(self) -> None:
        if self.models:
            latest = fingerprint_model(self.steps, self.schedule, self.models[0]["batch"])
            self.models[1:] = [] if latest == self.models[0] else [latest]

    def save(self, path: Path, totals: list[float], backup: Path | None) -> None:
        steps, scheduler, position = self.steps, self.schedule.scheduler, self.position
        content = {
            "settings": self.settings,
            "fingerprints": _as_bytes(json.dumps({"models": self.models, "data": self.data})),
            "model": steps.model.state_dict(),
            "other_parameters": self._other_parameters(),
            "optimizer": steps.optimizer.state_dict(),
            "scheduler": scheduler and scheduler.state_dict(),
            "scaler": steps.scaler.state_dict(),
            "random": random.get_state(),
            "position": [position.batch, position.samples, position.seconds],
            "totals": totals,
            "best_epoch": position.best_epoch,
            "best": position.best_weights,
            "metrics": _as_bytes("\n".join(position.lines)),
        }
        files.write(path, content, {VERSION_KEY: str(VERSION)}, backup)

    def _other_parameters(self) -> list[Tensor]:
        """Those that the optimizer trains outside the model, such as the temperature of a loss."""
        own = set(map(id, self.steps.model.parameters()))
        return [x for x in self.steps.parameters if id(x) not in own]

    def restore(self, path: Path, content: Mapping[str, Any]) -> None:
        """Go on from what `read_checkpoint` found at `path`. If it is from another run, nothing changes."""
        with _damage_reported(path):
            changes = _changes(content["settings"], self.settings)
            stored = json.loads(_as_text(content["fingerprints"])) if "fingerprints" in content else None
        free = {"epochs", "clip"} | (set() if self.schedule.scheduler else {"lr"})  # To extend a run, or to cure a NaN.
        refused = [text for name, text in changes.items() if name not in free]
        if stored and changes.keys() <= {*free, "samples"}:  # Otherwise the two runs may not even be comparable.
            refused += self.steps.ranks.on_leader(lambda: self._compare(stored["models"], stored["data"]))
        if refused:
            raise RunError(
                f"{path} is from another run: {'; '.join(refused)}. "
                "Resume with the model, the data and the settings that it had, or choose another folder."
            )
        with _damage_reported(path):
            self._restore(path, content)
        if "lr" in changes:
            self.schedule.scale(1)
        for text in changes.values():
            log.warning("The run goes on with another setting: %s.", text)
        if not stored and self.steps.ranks.is_leader:
            log.warning("%s does not record the model's graph or all the data, so those are not compared.", path)

    def _compare(self, models: list[ModelFingerprint], data: dict[str, DataFingerprint]) -> list[str]:
        """What differs from a checkpoint's fingerprints. Later checkpoints carry them on."""
        differences = self._compare_model(models) if models else []
        for name, loader in self.loaders.splits.items():
            differences += data_differences(data[name], fingerprint_data(loader, data[name]["count"]), name)
        self.data = data
        return differences

    def _compare_model(self, models: list[ModelFingerprint]) -> list[str]:
        now = fingerprint_model(self.steps, self.schedule, models[0]["batch"])
        found = [model_differences(old, now) for old in models]
        if all(found):
            return found[0]
        matched = found.index([])
        if "model" not in models[matched]["graphs"]:
            log.warning("The model could not be traced, so only its layers are compared with the checkpoint's.")
        elif changed_part(models[matched], now):
            log.warning(
                "Another release of corundum wrote the checkpoint, and the model's graph is not the same as it was "
                "then. Its layers are, so the run goes on. Begin anew if you changed a forward method or the loss."
            )
        self.models = [*models[:matched], now, *models[matched + 1 :]]
        return []

    def _restore(self, path: Path, content: Mapping[str, Any]) -> None:
        steps, scheduler, position = self.steps, self.schedule.scheduler, self.position
        position.lines = _as_text(content["metrics"]).splitlines()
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
        with no_grad():
            for parameter, saved in zip(self._other_parameters(), content.get("other_parameters", ()), strict=False):
                parameter.copy_(saved)


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise FormatError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _as_bytes(text: str) -> Array:
    """Long text is kept as a tensor, because a header's size is limited."""
    return np.frombuffer(text.encode(), uint8)


def _as_text(tensor: Tensor) -> str:
    return tensor.numpy().tobytes().decode()


def read_latest(folder: RunFolder) -> tuple[Path, dict[str, Any]]:
    """The last checkpoint, or the one before if that is damaged or missing."""
    try:
        return folder.checkpoint, read_checkpoint(folder.checkpoint)
    except (FormatError, OSError) as error:
        lost = error.errno in (errno.ENOENT, errno.EIO) if isinstance(error, OSError) else True
        if not lost or isinstance(error, NewerVersionError) or not folder.previous_checkpoint.exists():
            raise
        problem = f"{folder.checkpoint} cannot be read: {error.strerror}." if isinstance(error, OSError) else str(error)
    try:
        content = read_checkpoint(folder.previous_checkpoint)
    except FormatError as error:
        raise FormatError(f"{problem} The checkpoint before it is no better: {error}") from None
    log.warning("%s The run goes on from the checkpoint before it.", problem)
    return folder.previous_checkpoint, content


def read_checkpoint(path: Path) -> dict[str, Any]:
    content, metadata = files.read(path)
    if VERSION_KEY not in metadata:
        raise FormatError(f"{path} holds tensors, but is no checkpoint of corundum's.")
    require_version(path, metadata[VERSION_KEY], VERSION, "checkpoint")
    if _CHECKSUM_KEY in metadata and metadata[_CHECKSUM_KEY] != _checksum(content):
        raise FormatError(f"{path} is damaged: it does not match its checksum. Put back a copy, or begin anew.")
    return content


def _checksum(content: Mapping[str, Any]) -> str:
    """As the first release took it, whose tensor files had none of their own."""
    tensors, structure = flatten(content)
    chunks = (chunk for x in tensors.values() for chunk in row_major_chunks(np.asarray(x)))
    return str(crc32(chunks, crc32([json.dumps(structure).encode()])))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: _DIGESTS.get(name) or f"{name} was {old[name]}, and is now {value}"
        for name, value in new.items()
        if old[name] != value
    }
