"""A model's inputs from NumPy's files, and its raw outputs."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typer import BadParameter

from corundum.cli.models.model import Model
from corundum.cli.terminal import CommandError, refuse_existing, say
from corundum.data.numpy_files import array_names, read_array
from corundum.ir.dtypes import Array, DType, bfloat16, float32, is_floating
from corundum.storage.atomic import replacing, require_replaceable
from corundum.wording import listed, quantity

SUFFIXES = (".npy", ".npz")


def are_arrays(paths: Sequence[str]) -> bool:
    return all(path.lower().endswith(SUFFIXES) for path in paths)


def read_inputs(model: Model, paths: Sequence[Path]) -> list[Array]:
    """From one .npz file with an array of each input's name, or from a .npy file for each input, by name or in turn."""
    names = model.input_names or ["input"]
    if len(paths) == 1 and paths[0].suffix.lower() == ".npz":
        held = array_names(paths[0])
        if not (len(held) == len(names) == 1 or set(names) <= set(held)):
            raise CommandError(f"{model.path} takes {listed(names)}, and {paths[0]} holds {listed(held) or 'nothing'}.")
        arrays = [read_array(paths[0], name) for name in (held if len(held) == 1 else names)]
    elif len(paths) == len(names) and all(path.suffix.lower() == ".npy" for path in paths):
        named = {path.stem: path for path in paths}  # A shell's `*.npy` gives them in the order of the alphabet.
        if named.keys() == set(names):
            paths = [named[name] for name in names]
        for name, path in zip(names, paths, strict=True):
            if path.stem != name and path.stem in names:
                raise CommandError(f"{path} is in the place of the input {name!r}. The order is {listed(names)}.")
        arrays = list(map(read_array, paths))
    else:
        raise CommandError(f"{model.path} takes {listed(names)}. Give one .npz file, or a .npy file for each input.")
    return list(map(_converted, names, arrays, model.input_dtypes))


def _converted(name: str, array: Array, dtype: DType) -> Array:
    """Floats are rounded, as NumPy's usual float64 must be. Any other number has to stay as it is."""
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
        if is_floating(dtype) or np.array_equal(result, array):
            return result
    raise CommandError(f"The input {name!r} is of {dtype}, which cannot hold this array of {array.dtype}.")


def require_place(out: Path, force: bool, sources: Sequence[Path]) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise BadParameter(f"{out} must end in .npy or .npz.", param_hint="--out")
    require_replaceable(out)
    if out.exists() and any(source.exists() and out.samefile(source) for source in sources):
        raise CommandError(f"{out} is an input, and would be lost. Choose another name.")
    refuse_existing(out, force)


def report_outputs(model: Model, outputs: Sequence[Array], out: Path | None, as_json: bool) -> None:
    """Write them to `out`, or else show them."""
    names = model.output_names or ([f"output_{i}" for i in range(len(outputs))] if len(outputs) > 1 else ["output"])
    named = {name: x.astype(float32) if x.dtype == bfloat16 else x for name, x in zip(names, outputs, strict=True)}
    if out:
        _write(out, named)
    if as_json:
        print(json.dumps({name: np.where(np.isfinite(x), x, None).tolist() for name, x in named.items()}))  # type: ignore[call-overload]
        return
    for name, x in named.items():
        say(f"{name}: {x.dtype}{list(x.shape)}", *([] if out else np.array2string(x, threshold=100).splitlines()))
    if out:
        say(f"Wrote {out}, {out.stat().st_size:,} bytes")


def _write(out: Path, named: dict[str, Array]) -> None:
    if out.suffix.lower() == ".npy" and len(named) > 1:
        raise CommandError(f"The model gives {quantity(len(named), 'output')}, so --out must end in .npz.")
    with replacing(out) as file:
        if out.suffix.lower() == ".npy":
            np.save(file, next(iter(named.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # `savez` would take an output called "file" for its argument.
            for name, x in named.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, x)
