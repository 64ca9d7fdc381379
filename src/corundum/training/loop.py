"""The epochs of a run: training, evaluation, checkpoints and early stopping."""

import json
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from corundum.data import Batch, DataLoader
from corundum.ir.errors import CorundumError
from corundum.training.checkpoints import TrainingState
from corundum.training.folder import RunError, RunFolder
from corundum.training.metrics import MetricAccumulator, Metrics
from corundum.training.progress import ProgressDisplay
from corundum.training.signals import StopSignals

Callback = Callable[[Metrics], object]

METRICS_VERSION = 1
_REPORT_SECONDS = 0.25

# Requests that any rank may make after a batch, and that all must then handle.
_REPORT, _SAVE, _STOP, _INTERRUPT, _TERMINATE = 1, 2, 4, 8, 16
_SIGNALS = {signal.SIGINT: _INTERRUPT, signal.SIGTERM: _TERMINATE}

log = logging.getLogger(__name__)


class DivergenceError(CorundumError, ArithmeticError):
    """The loss, or a weight, is no longer a finite number."""


@dataclass
class TrainingLoop:
    state: TrainingState
    epochs: int
    seed: int
    patience: int | None
    callbacks: Sequence[Callback]
    folder: RunFolder | None
    checkpoint_seconds: float
    display: ProgressDisplay
    signals: StopSignals

    def __post_init__(self) -> None:
        self._steps, self._position, self._ranks = self.state.steps, self.state.position, self.state.steps.ranks
        self._saved = str(self._position) if self._position.epoch or self._position.batch else None
        self._writes = self.folder is not None and self._ranks.is_leader
        self._next_report, self._next_save = 0.0, time.perf_counter() + self.checkpoint_seconds

    def run(self) -> None:
        with self.display:
            stopped = False
            while not (stopped or self._position.epoch >= self.epochs or self._out_of_patience()):
                self._train()
                stopped = self._end_epoch(self._validate())

    def deliver_late_signal(self) -> None:
        """One that came too late to stop the training has waited for the results to be written."""
        if number := _signal_in(self._sync_requests()):
            self.signals.deliver(number)

    def _out_of_patience(self) -> bool:
        return self.patience is not None and self._position.epoch - self._position.best_epoch >= self.patience

    def _batches(self, loader: DataLoader, epoch: int, start: int = 0) -> AbstractContextManager[Iterator[Batch]]:
        ranks = self._ranks
        return closing(loader.batches(epoch, start=start, rank=ranks.rank, ranks=ranks.size, seed=self.seed))

    def _train(self) -> None:
        position, schedule, length = self._position, self.state.schedule, self.state.loaders.batches
        self._steps.model.train()
        start = time.perf_counter() - position.seconds
        with self._batches(self.state.loaders.training, position.epoch, position.batch) as batches:
            for batch in batches:
                if self._writes:
                    self.state.record_model(batch.data)
                self.state.share_first_shapes(batch.data)
                done = min(batch.number / length, 1) if length else 0  # A stream may outrun its length.
                schedule.before_step((position.epoch + done) / self.epochs)
                try:
                    self._steps.train_step(batch.data, batch.count, batch.total)
                except FloatingPointError:  # No loss scale was small enough.
                    self._diverged("The gradients became NaN or infinite")
                schedule.after_step()
                now = time.perf_counter()
                position.batch, position.seconds = batch.number + 1, now - start
                position.samples += batch.total
                if requests := self._sync_requests(
                    _REPORT * (now >= self._next_report) | _SAVE * (now >= self._next_save)
                ):
                    self._handle_requests(requests)
        self._require_samples("data", position.samples)
        self._training_metrics()  # Waits for the device, and finds NaN before validation would be blamed for it.
        position.seconds = time.perf_counter() - start

    def _require_samples(self, name: str, samples: int) -> None:
        if not samples:
            raise ValueError(
                f"fit: {name} gave no batches in epoch {self._position.epoch + 1}. "
                "The __iter__ of an IterableDataset must begin anew each time."
            )

    def _sync_requests(self, requests: int = 0) -> int:
        received = self.signals.received
        return self._ranks.any_flags(requests | (_SIGNALS[received] if received else 0))

    def _handle_requests(self, requests: int) -> None:
        position, number = self._position, _signal_in(requests)
        if requests & _REPORT:
            loss = self._training_metrics()["loss"]
            self.display.report(position.epoch + 1, position.batch, loss, position.samples / position.seconds)
            self._next_report = time.perf_counter() + _REPORT_SECONDS
        if requests & _SAVE or number:
            self._save()
        if number:
            if self.folder and self._ranks.is_leader:
                log.warning("Saved %s %s. Go on with --resume (resume=True).", self.folder.checkpoint, self._saved)
            self.signals.deliver(number)

    def _training_metrics(self) -> Metrics:
        """Means over this epoch so far."""
        losses, correct, labels = self._steps.totals.tolist()
        if not math.isfinite(losses):
            self._diverged(f"The loss became {losses}")
        return {"loss": losses / max(self._position.samples, 1)} | ({"accuracy": correct / labels} if labels else {})

    def _validate(self) -> Metrics | None:
        self._ranks.share_buffers(self._steps.model)
        if self.state.loaders.validation is None:
            return None
        self._steps.model.eval()
        accumulator, samples = MetricAccumulator(self.state.loaders.preprocessing), 0
        with self._batches(self.state.loaders.validation, 0) as batches:
            for batch in batches:
                self.state.share_first_shapes(batch.data)
                accumulator.add(self._steps.eval_step(batch.data), batch.count)
                samples += batch.total
                if requests := self._sync_requests():
                    self._handle_requests(requests)
        self._require_samples("validation", samples)
        metrics = accumulator.metrics(self._ranks)
        if not all(math.isfinite(value) for value in metrics.values() if isinstance(value, float)):
            self._diverged("The held-out results became NaN or infinite")
        return metrics

    def _end_epoch(self, validation: Metrics | None) -> bool:
        """Record and save the epoch, and say whether a callback wants the run to stop."""
        position, training = self._position, self._training_metrics()
        self._require_finite_weights()
        record = {
            "version": METRICS_VERSION,
            "epoch": position.epoch + 1,
            **training,
            "lr": self.state.schedule.rates[0],
            "samples": position.samples,
            "seconds": position.seconds,
        } | ({"validation": validation} if validation else {})
        position.lines.append(json.dumps(record))
        position.batch, position.samples, position.seconds = 0, 0, 0.0
        self._steps.totals = np.zeros(3)
        if validation and self.patience is not None:
            best = position.record(position.best_epoch)["validation"]["loss"] if position.best_epoch else math.inf
            if validation["loss"] < best:
                position.best_epoch, position.best_weights = position.epoch, self._steps.model.state_dict()
        self.display.epoch_done(record)
        try:
            answers = [callback(position.record(position.epoch)) for callback in self.callbacks]
        finally:  # After the callbacks, which may change the rate; and a fault in one should not cost the epoch.
            if self.callbacks:
                self.state.record_changed_model()
            self._save()
        requests = self._sync_requests(_STOP * any(answer is True or answer is np.True_ for answer in answers))
        if position.epoch < self.epochs:
            self._handle_requests(requests)
        return bool(requests & _STOP)

    def _save(self) -> None:
        folder, position = self.folder, self._position
        if folder is None:
            self._next_save = math.inf
            return
        if self._saved != str(self._position):
            if position.batch:
                self._training_metrics()
                self._require_finite_weights()
            totals = self._steps.totals.tolist()
            self._ranks.on_leader(lambda: self._write(folder, totals))
            self._saved = str(self._position)
        self._next_save = time.perf_counter() + self.checkpoint_seconds

    def _write(self, folder: RunFolder, totals: list[float]) -> None:
        try:
            if folder.last_good is None:  # One that is there is from a run that this one overwrites.
                folder.previous_checkpoint.unlink(missing_ok=True)
            backup = folder.previous_checkpoint if folder.last_good == folder.checkpoint else None
            self.state.save(folder.checkpoint, totals, backup)
            self._saved, folder.last_good = str(self._position), folder.checkpoint
            folder.write_metrics(self._position.lines)
        except OSError as error:
            raise RunError(f"{error.filename} could not be written: {error.strerror}.{self._what_is_kept()}") from error

    def _require_finite_weights(self) -> None:
        """A step can ruin them and still have had a finite loss. A buffer may hold infinities, as a mask does."""
        non_finite = not all(np.isfinite(np.asarray(x.detach())).all() for x in self._steps.parameters) or any(
            np.isnan(np.asarray(x.detach())).any() for x in self._steps.model.buffers()
        )
        if self._ranks.any_flags(int(non_finite)):
            self._diverged("The weights became NaN or infinite")

    def _diverged(self, problem: str) -> NoReturn:
        remedies = [f"a learning rate lower than {max(self.state.schedule.first_rates):g}"]
        if self._steps.clip is None:
            remedies.append("clipping the gradients with --clip 1 (clip=1)")
        if self._steps.scaler.is_enabled():
            remedies.append("bfloat16, which has a wider range than float16")
        raise DivergenceError(
            f"{problem} in epoch {self._position.epoch + 1}, so training stopped. Try {', or '.join(remedies)}; "
            f"and look for NaN or huge values in the data.{self._what_is_kept()}"
        ) from None

    def _what_is_kept(self) -> str:
        if not (self.folder and self._saved):
            return ""
        return f" The last good checkpoint, from {self._saved}, is {self.folder.last_good or self.folder.checkpoint}."


def _signal_in(requests: int) -> signal.Signals | None:
    return next((number for number, bit in _SIGNALS.items() if requests & bit), None)
