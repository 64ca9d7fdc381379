"""`fit`: from a model and data to a trained model, its metrics and its files."""

import logging
import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from corundum import nn, optim
from corundum.checks import between, count
from corundum.ir.dtypes import HALF_PRECISION, DType, as_dtype, float32
from corundum.ir.errors import RankError
from corundum.models.predictor import Predictor, new_predictor, save_predictor
from corundum.optim.lr_scheduler import LRScheduler
from corundum.storage import save
from corundum.storage.checksums import crc32
from corundum.training import plots
from corundum.training.checkpoints import Position, TrainingState, read_latest
from corundum.training.folder import RunFolder
from corundum.training.loaders import Loaders, make_loaders
from corundum.training.loop import Callback, TrainingLoop
from corundum.training.metrics import Metrics
from corundum.training.progress import ProgressDisplay
from corundum.training.ranks import Ranks
from corundum.training.schedules import Curve, Schedule, name_of
from corundum.training.signals import StopSignals
from corundum.training.steps import CompiledSteps, Loss
from corundum.wording import install

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    model: nn.Module = field(repr=False)
    """In evaluation mode. If the data came from files, it has their preprocessing, and takes raw inputs."""
    epoch: int
    """The one whose weights the model has."""
    metrics: Metrics = field(repr=False)
    """The model's on the held-out data, if there was any."""
    history: list[Metrics] = field(repr=False)
    """A record of each epoch, as in `metrics.jsonl`."""
    seconds: float


def fit(
    model: nn.Module | str,
    data: Any,
    *,
    target: str | None = None,
    validation: Any = None,
    epochs: int = 10,
    batch_size: int | None = None,
    loss: Loss | None = None,
    optimizer: optim.Optimizer | None = None,
    lr: float | None = None,
    schedule: str | Curve | LRScheduler | None = None,
    clip: float | None = None,
    precision: Any = float32,
    patience: int | None = None,
    callbacks: Sequence[Callback] = (),
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float = 300,
    progress: bool | TextIO = True,
) -> Result:
    """Train `model` in place, on its own device. For data from files it may also be a name, such as "cnn".

    `data` is a pair of arrays, a dataset, a `DataLoader`, a path (with `target` for a table), or what `open_data`
    gives. `validation` is more data, or the share to hold out. The default `loss` is cross-entropy for integer targets
    and the mean squared error for floats. The default `optimizer` is Adam, whose `lr` falls in a straight line to zero.

    With `patience`, the run stops after so many epochs without a lower held-out loss, and keeps the best weights.
    Each of `callbacks` gets each epoch's record, and may return True to stop. The folder `out` gets checkpoints, the
    metrics and the model; `resume` goes on from its checkpoint, bit for bit, unless the model or the data has changed.

    Arguments:

    - In a tuple of arrays or in a sample, the last item is the target and all others are inputs. Floats are converted
      to the model's dtype. A `DataLoader` keeps its own batch size, order and workers. Otherwise a single leftover
      sample joins the batch before it.
    - The "linear" and "cosine" schedules fall to zero. A function maps the fraction of the run that is done to a factor
      of the rate.
    - `seed` decides the order, the augmentation and what is held out. Weights and dropout follow `manual_seed`.
    - `progress` is True for standard error, another stream, or False.
    - The model "lstm" is an embedding of 64, an LSTM of 256 units, and a score for each next character.

    Metrics:

    - Integer targets are classes if the outputs have one more axis: the last, or the second for images. Negative labels
      are not counted. Means are over the classes that occur or are predicted, and 0 / 0 counts as 0.
    - Each entry of `classes` has `name`, `precision`, `recall`, `f1` and `count`.
    - Float targets of the outputs' shape are regression targets. For files, errors are in the column's own units.

    Checkpoints:

    - One is saved after each epoch and every `checkpoint_seconds`. A full disk stops the run.
    - On Ctrl-C or SIGTERM the run saves after the current batch, calls your handler if there is one, and raises
      `KeyboardInterrupt` or `SystemExit(143)`. A second Ctrl-C, at least a second later, does not wait.
    - Resuming compares the traced graphs of the model and the loss. If another release traces them differently, or they
      run only eagerly, it compares the layers' classes and arguments, and can miss a changed `forward`.
    - It compares all of the data that is in memory. Of other data it compares the samples that the first start read in
      5 seconds, at least 64, and every label of files. What differs between two reads of a sample is left out. A
      checkpoint of the first release holds no graph and only 64 samples.
    """
    epochs, seed = count("fit", "epochs", epochs), count("fit", "seed", seed, least=0)
    batch_size = None if batch_size is None else count("fit", "batch_size", batch_size)
    patience = None if patience is None else count("fit", "patience", patience)
    lr, clip = (None if value is None else between("fit", name, value) for name, value in (("lr", lr), ("clip", clip)))
    if checkpoint_seconds != math.inf:
        between("fit", "checkpoint_seconds", checkpoint_seconds)
    if not (loss is None or callable(loss)):
        raise TypeError(f"fit: loss is a function of the outputs and the targets, not {loss!r:.60}.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise TypeError("fit: callbacks is a list of functions, each of which takes an epoch's record.")
    if (resume or overwrite) and out is None:
        raise ValueError("fit: resume and overwrite are for a folder, so they need out=.")
    if resume and overwrite:
        raise ValueError("fit can resume a run or overwrite it, but not both.")

    ranks, folder = Ranks(), None if out is None else RunFolder(Path(out))
    with ExitStack() as cleanup:
        loaders = make_loaders(data, validation, target, batch_size, seed)
        if patience is not None and loaders.validation is None:
            raise ValueError("fit: patience watches the held-out loss, so it needs validation data.")
        module = _module(model, loaders)
        if schedule is None:
            schedule = "linear" if optimizer is None else "constant"
        steps = CompiledSteps(module, _optimizer(module, optimizer, lr), loss, _autocast_dtype(precision), clip, ranks)
        rates = Schedule(steps.optimizer, schedule)
        cleanup.callback(rates.finish)
        settings = {"epochs": epochs, "seed": seed, "patience": patience} | _settings(steps, rates)
        state = TrainingState(steps, rates, loaders, Position(), settings | (loaders.description() if folder else {}))
        if ranks.size > 1:
            _require_one_run(ranks.collect(settings | loaders.description()), ranks.is_leader)
        if folder:
            cleanup.callback(folder.release)
            _begin(folder, state, resume, overwrite)
        ranks.start(module)

        stream = sys.stderr if progress is True else progress or None
        display = ProgressDisplay(stream if ranks.is_leader else None, epochs, loaders.batches)
        signals, start = cleanup.enter_context(StopSignals(enabled=folder is not None)), time.perf_counter()
        loop = TrainingLoop(state, epochs, seed, patience, callbacks, folder, checkpoint_seconds, display, signals)
        loop.run()
        result = _result(module, state.position, time.perf_counter() - start)
        if folder:
            ranks.on_leader(lambda: _write_results(folder, result, state.position.lines))
        loop.deliver_late_signal()
    return result


def _autocast_dtype(precision: Any) -> DType | None:
    dtype = as_dtype(precision)
    if dtype != float32 and dtype not in HALF_PRECISION:
        raise ValueError(f"fit: precision is float32, bfloat16 or float16, not {dtype}.")
    return None if dtype == float32 else dtype


def _module(model: nn.Module | str, loaders: Loaders) -> nn.Module:
    preprocessing = loaders.preprocessing
    if isinstance(model, str):
        if preprocessing is None:
            raise TypeError(f"fit can size {model!r} only to data from files. Make the model, and pass that.")
        return new_predictor(model, preprocessing)
    if not isinstance(model, nn.Module):
        raise TypeError(f"fit takes an nn.Module and then its data, not a {type(model).__name__}.")
    if not isinstance(model, Predictor):
        return model if preprocessing is None else Predictor(model, preprocessing)
    if preprocessing not in (None, model.preprocessing):
        raise ValueError(
            "fit: the model was made for data with other sizes, statistics, columns or classes. "
            "To train its weights on this data anyway, pass model.network."
        )
    return model


def _optimizer(model: nn.Module, given: optim.Optimizer | None, lr: float | None) -> optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise ValueError("fit has nothing to train: no parameter of the model requires a gradient.")
    if given is None:
        return optim.Adam(trained, lr=lr or 1e-3)
    if not isinstance(given, optim.Optimizer):
        raise TypeError(f"fit: optimizer is one such as optim.SGD(model.parameters()), not {given!r:.60}.")
    if lr is not None:
        raise TypeError("fit: an optimizer has its own rate, so leave out lr.")
    if {id(x) for group in given.param_groups for x in group["params"]}.isdisjoint(map(id, trained)):
        raise ValueError("fit: the optimizer trains none of this model's parameters. Was it made for another?")
    return given


def _settings(steps: CompiledSteps, schedule: Schedule) -> dict[str, Any]:
    model, optimizer = steps.model, steps.optimizer
    options = ", ".join(f"{name}={value}" for name, value in optimizer.defaults.items() if name != "lr")
    weights = (f"{name} {x.shape} {x.dtype} {x.requires_grad}" for name, x in model.named_parameters())
    return {
        "model": model.design["architecture"] if isinstance(model, Predictor) and model.design else name_of(model),
        "weights": crc32(line.encode() for line in weights),
        "loss": "the default" if steps.loss is None else name_of(steps.loss),
        "optimizer": f"{name_of(optimizer)}({options})",
        "lr": ", ".join(map(str, schedule.first_rates)),
        "schedule": schedule.name,
        "clip": steps.clip,
        "precision": str(float32 if steps.precision is None else steps.precision),
    }


def _require_one_run(settings: Sequence[dict[str, Any]], warns: bool) -> None:
    """These are of each rank. Other samples are let pass, as a script may make its data up at random."""
    for name, expected in settings[0].items():
        rank = next((rank for rank, own in enumerate(settings) if own[name] != expected), 0)
        if rank and name != "samples":
            raise RankError(
                f"fit: rank {rank} differs from rank 0 in {name}. Give every rank the same model, the same settings "
                "and all the data, which fit divides among them."
            )
        if rank and warns:
            log.warning("Rank %d has other samples than rank 0. If the data is shuffled or split, seed that.", rank)


def _begin(folder: RunFolder, state: TrainingState, resume: bool, overwrite: bool) -> None:
    ranks = state.steps.ranks
    if ranks.on_leader(lambda: folder.claim(resume, overwrite)):
        folder.last_good, content = ranks.on_leader(lambda: read_latest(folder))
        state.restore(folder.last_good, content)
        if ranks.is_leader:
            log.info("Resuming %s.", state.position)
    elif resume and ranks.is_leader:
        log.warning("%s has no checkpoint yet, so the run starts from the beginning.", folder.path)
    ranks.on_leader(state.record_data)


def _result(model: nn.Module, position: Position, seconds: float) -> Result:
    if position.best_weights is not None:
        model.load_state_dict(position.best_weights)
    history = [position.record(number + 1) for number in range(position.epoch)]
    kept = position.best_epoch or position.epoch
    return Result(model.eval(), kept, history[kept - 1].get("validation", {}), history, seconds)


def _write_results(folder: RunFolder, result: Result, lines: Sequence[str]) -> None:
    if isinstance(result.model, Predictor):
        save_predictor(result.model, folder.model)
    else:
        save(result.model.state_dict(), folder.model)
    folder.write_metrics(lines)  # A run may have been killed between its last checkpoint and this file.
    for stale in (folder.curves, folder.confusion):
        stale.unlink(missing_ok=True)
    if not plots.available():
        log.info("Plots of the run need Matplotlib. %s", install("plot"))
        return
    plots.draw_curves(folder.curves, result.history, result.epoch)
    if "confusion" in result.metrics:
        plots.draw_confusion(folder.confusion, result.metrics)
