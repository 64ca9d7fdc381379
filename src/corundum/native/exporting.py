"""`export`: the way from a module to a library, its header and its weights."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from corundum.ir.symbolic import Symbolic
from corundum.native import elf
from corundum.native.coverage import Coverage
from corundum.native.header import Files, Port, Signature, header_text
from corundum.native.interface import Interface
from corundum.native.linker import Image
from corundum.native.tables import Tables
from corundum.native.targets import baseline, choose_targets, with_extensions
from corundum.native.weights import WeightsFile
from corundum.nn import Module
from corundum.nn.inference import Inference
from corundum.storage.atomic import replacing

SUFFIXES = (".so", ".o")
LONGEST = 1 << 31


def export(
    module: Module | Callable[..., Any],
    example_inputs: Any,
    path: str | PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    lengths: Mapping[str, range] | None = None,
    target: str | Sequence[str] | None = None,
) -> None:
    """Write a module, or one of its methods, as a library for Linux that runs its evaluation mode.

    `path` ends in `.so` for a shared library, or in `.o` for an object file. The C header and the weights go beside it,
    as `.h` and `.packed`. `example_inputs` and the names are as for `onnx.export`. The library takes the examples'
    shapes, except on the `dynamic_axes`, each of which needs its `lengths`, as in `{"batch": range(1, 33)}`.
    `target` is one or more of "avx2", "avx512" and "aarch64". The default is those of this machine's architecture.

    A model with integer kernels also gets each target's variant with dot products: "avx2-vnni", "avx512-vnni" and
    "aarch64-dotprod". `target` takes these names too, and "aarch64-i8mm". The code is for a family of CPUs, so it lacks
    the non-temporal stores that Zen 4 and later get under Python.

    There is about one plan for each combination of powers of two in the lengths. The limits are 4,194,304 shapes, 256
    traces and 1,024 plans for each target.

    The library refuses weights that are damaged or another library's. A context keeps the memory of its largest run,
    and a run may take the previous one's output as an input. Error codes cover a wrong dtype or shape, an index out of
    range, a null pointer, a lack of memory, an unsuitable CPU, and a second caller in a busy context.
    """
    inference = Inference(module, example_inputs, input_names, output_names, portable=False)
    write_library(inference, Path(path), dynamic_axes or {}, lengths or {}, target)


def write_library(
    inference: Inference,
    path: Path,
    dynamic_axes: Mapping[str, Mapping[int, str]],
    lengths: Mapping[str, range],
    target: str | Sequence[str] | None,
) -> Signature:
    if path.suffix not in SUFFIXES:
        raise ValueError(f"export: {path} must end in .so for a shared library, or in .o for an object file.")
    files, axes, chosen = Files.of(path), inference.axes(dynamic_axes), choose_targets(target)
    _check_lengths(axes, lengths)
    # The innermost file takes its place first. A library refuses weights that are not its own.
    with (
        replacing(files.library) as library,
        replacing(files.header) as header,
        replacing(files.weights) as file,
        inference.holding_weights(),
    ):
        coverage = Coverage(inference, axes, lengths)
        targets = with_extensions(chosen, coverage.kernels)
        signature, ranks = _signature(inference, axes, coverage)
        image, weights = Image(baseline(next(iter(targets.values())))), WeightsFile(file)
        tables = Tables(image, weights, len(signature.inputs), ranks)
        planned = {name: (each, tables.add(coverage.variants(each), each)) for name, each in targets.items()}
        functions = Interface(image, signature, tables, planned, weights.finish(), weights.nbytes).link()
        parts = image.target, image.content, image.calls, {f"{files.prefix}_{x}": at for x, at in functions.items()}
        library.write(elf.object_file(*parts) if path.suffix == ".o" else elf.shared_library(*parts, path.name))
        header.write(header_text(files, signature, list(targets)).encode())
    return signature


def _check_lengths(axes: Sequence[Mapping[int, str]], lengths: Mapping[str, range]) -> None:
    names = {name for labels in axes for name in labels.values()}
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError("export: dynamic_axes names each axis, as in {'input': {0: 'batch'}}.")
    if names != set(lengths):
        raise ValueError(
            f"export: the dynamic axes are {sorted(names)}, and lengths has {list(lengths)}. "
            "It needs a range for each, as in {'batch': range(1, 33)}."
        )
    for name, taken in lengths.items():
        if not isinstance(taken, range):
            raise TypeError(f"export: the lengths of {name!r} must be a range, such as range(1, 33), not {taken!r}.")
        if not (taken and taken.start >= 0 and taken.step > 0 and taken[-1] < LONGEST):
            raise ValueError(f"export: the lengths of {name!r} must rise, from 0 or more to below 2**31, not {taken}.")


def _signature(
    inference: Inference, axes: Sequence[Mapping[int, str]], coverage: Coverage
) -> tuple[Signature, list[int]]:
    """And the highest rank of each output."""
    inputs = [
        Port(name, spec.dtype, [labels.get(axis, length) for axis, length in enumerate(spec.shape)])
        for name, spec, labels in zip(inference.input_names, inference.specs, axes, strict=True)
    ]
    outputs, ranks = [], []
    for number, name in enumerate(inference.output_names):
        specs = [trace.graph.outputs[number].value.spec for trace in coverage.traces]
        shapes = [[None if isinstance(n, Symbolic) else n for n in spec.shape] for spec in specs]
        shape = [own[0] if len(set(own)) == 1 else None for own in zip(*shapes, strict=False)]
        ranks.append(max(map(len, shapes)))
        outputs.append(Port(name, specs[0].dtype, shape if len(shape) == ranks[-1] else None))
    return Signature(inputs, outputs, coverage.lengths), ranks
