"""`corundum convert` to a native library: the lengths that it takes, and the check of its results."""

import shutil
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from typer import BadParameter

from corundum.backends.dsl import llvm
from corundum.cli.checking import difference, tolerance_of
from corundum.cli.models.model import Axis, Conversion, Model, outputs_of
from corundum.cli.terminal import CommandError, refuse_existing, say
from corundum.ir.spec import Shape
from corundum.jit import compile
from corundum.native.exporting import write_library
from corundum.native.header import Files, Status
from corundum.native.loading import Context, LibraryError
from corundum.native.targets import choose_targets
from corundum.nn.inference import Inference
from corundum.storage.atomic import replacing, require_replaceable
from corundum.wording import listed

MOST_SAMPLES, MOST_STEPS = 32, 512
_EXAMPLE_STEPS = 16

Axes = Sequence[Sequence[Axis]]


def convert(
    model: Model,
    conversion: Conversion,
    trial: Path,
    out: Path,
    given: Mapping[str, range],
    target: Sequence[str] | None,
    force: bool,
) -> None:
    """The files take their places only once they have passed, at `trial`."""
    files = Files.of(out)
    for path in files:
        require_replaceable(path)
        refuse_existing(path, force)
    named = model.named_axes()
    lengths, example = _lengths(model, named, given)
    names = model.input_names or ["input"]
    axes = {
        name: {i: axis.name for i, axis in enumerate(own) if axis.name and axis.name in lengths}
        for name, own in zip(names, named, strict=True)
    }
    examples = [*map(np.zeros, _shapes(named, example), model.input_dtypes), *conversion.settings]
    with model.explaining():
        inference = Inference(conversion.function, examples, names, model.output_names, portable=False)
        signature = write_library(inference, trial, axes, lengths, target)
    say(*signature.lines())
    others = {name: taken[min(2, len(taken) - 1)] for name, taken in signature.lengths.items()}
    is_foreign = sys.platform != "linux" or any(x.is_arm != llvm.host().is_arm for x in choose_targets(target).values())
    _check(model, conversion, trial, [_shapes(named, example), _shapes(named, example | others)], is_foreign)
    for source, path in reversed(list(zip(Files.of(trial), files, strict=True))):
        with source.open("rb") as written, replacing(path) as file:
            shutil.copyfileobj(written, file)
    say(f"Wrote {files.header}, and {files.weights}, {files.weights.stat().st_size:,} bytes")


def _shapes(axes: Axes, lengths: Mapping[str, int]) -> list[Shape]:
    return [tuple(lengths.get(axis.name or "", axis.length or 0) for axis in own) for own in axes]


def _lengths(model: Model, axes: Axes, given: Mapping[str, range]) -> tuple[dict[str, range], dict[str, int]]:
    """The lengths of each dynamic axis, and one of them as an example."""
    named = {axis.name: axis for own in axes for axis in own if axis.name}
    if unknown := given.keys() - named.keys():
        known = f"the axes that may vary are {listed(named)}" if named else "all its shapes are fixed"
        raise BadParameter(f"{model.path} has no axis {listed(sorted(unknown))}: {known}.", param_hint="--lengths")
    batches = {name for name in named if "batch" in name.lower()} or {own[0].name or "" for own in axes if own}
    lengths, example = dict[str, range](), dict[str, int]()
    for name, (length, _, varies) in named.items():
        if name in given or varies:
            most = max(MOST_SAMPLES if name in batches else MOST_STEPS, length or 0)
            taken = lengths[name] = given.get(name, range(1, most + 1))
            least = 1 if name in batches else _EXAMPLE_STEPS
            usual = next((n for n in taken[: least + 1] if n >= least), taken[-1])
            example[name] = length if length and length in taken else usual
        elif length is None:
            advice = "Give --input-shape, as in 1,3,224,224, or its --lengths."
            raise CommandError(f"{model.path} does not say the length of {name}. {advice}")
    return lengths, example


def _check(
    model: Model, conversion: Conversion, path: Path, trials: Sequence[Sequence[Shape]], is_foreign: bool
) -> None:
    if path.suffix == ".o" or is_foreign:
        say("The result is not checked, as it cannot be loaded here.")
        return
    try:
        context = Context(path)
    except (OSError, LibraryError) as error:
        warnings.warn(f"The result is not checked, as it does not run on this machine: {error}", stacklevel=1)
        return
    function, generator, differences = compile(conversion.function), np.random.default_rng(0), [0.0]
    with context:
        for shapes in trials:
            inputs = model.noise(shapes, generator)
            try:
                theirs = context.run(inputs)
            except LibraryError as error:
                if error.status == Status.BAD_SHAPE and shapes is not trials[0]:  # The model has gaps in its lengths.
                    continue
                raise CommandError(f"The library fails on made-up inputs, so nothing was written: {error}") from None
            getattr(model.module, "reset_state", lambda: None)()
            differences += map(difference, outputs_of(lambda *x: function(*x, *conversion.settings), inputs), theirs)
    verdict = f"The largest difference in its {context.target} code is {max(differences):.1e}"
    if max(differences) <= (limit := tolerance_of(model)):
        say(f"{verdict}, and the limit is {limit:.0e}.")
    elif conversion.stages:  # Rounding decides between boxes that score alike.
        warnings.warn(f"{verdict}. Another target than this machine's may choose other boxes.", stacklevel=1)
    else:
        raise CommandError(f"{verdict}, and the limit is {limit:.0e}. Nothing was written.")
