"""`save` and `load`. What is saved is plain safetensors, which other libraries can read. Loading never runs code."""

import json
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from corundum.ir.errors import FormatError
from corundum.storage.shards import is_index, load_shards
from corundum.storage.structure import flatten, restore
from corundum.storage.tensor_file import TensorFile, open_tensor_file, write_tensor_file

VERSION = 1

_PREFIX = "corundum."
_VERSION_KEY = _PREFIX + "version"
_STRUCTURE_KEY = _PREFIX + "structure"


class NewerVersionError(FormatError):
    """A file is whole, as far as can be told, but a later release wrote it."""


def save(tensors: Mapping[Any, Any], path: str | PathLike[str], *, metadata: Mapping[str, str] | None = None) -> None:
    """Write a dict of tensors, such as a `state_dict()`, to a safetensors file. A failure leaves the old file whole.

    The dict may also hold NumPy arrays, numbers, strings, None, and further dicts, lists and tuples.
    `metadata` is text to keep with them, which `load_metadata` returns.

    Keys of further dicts are strings or integers. Tensors are stored by value, in their own dtypes and in row-major
    order, so tied ones become copies. Metadata keys that start with `corundum.` are reserved. The file's `format` is
    `pt` unless `metadata` gives another, because transformers 4 requires it.

    It takes a few MiB beside the tensors, and copies those of a GPU to the CPU one at a time. It writes a temporary
    file, flushes it and renames it. A new file's permissions follow the umask, a replaced file keeps its own, and a
    symbolic link is written through. Temporary files of killed writers are deleted; where no lock can show that, once
    they are a day old.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"save takes a dict and then a path, as in save(model.state_dict(), path), not {type(tensors).__name__}."
        )
    header = dict(metadata or {})
    for key, value in header.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"save: metadata maps strings to strings, not {key!r} to {value!r}. Try json.dumps.")
        if key.startswith(_PREFIX):
            raise ValueError(f"save: metadata keys that start with {_PREFIX!r} are reserved, so {key!r} is too.")
    write(Path(path), tensors, header)


def write(path: Path, content: Mapping[Any, Any], metadata: Mapping[str, str], backup: Path | None = None) -> None:
    """As `save`. The file that was at `path` is kept as `backup`."""
    header = {**metadata, _VERSION_KEY: str(VERSION)}
    tensors, structure = flatten(content)
    if structure is not None:
        header[_STRUCTURE_KEY] = json.dumps(structure, separators=(",", ":"))
    write_tensor_file(path, tensors, header, backup)


def load(path: str | PathLike[str], *, mmap: bool = False) -> Any:
    """Read what `save` or `torch.save` wrote, any safetensors file, or the shards that an `.index.json` file lists.

    A damaged file raises `FormatError`. So does a PyTorch file with anything in it but tensors and plain data.

    With `mmap`, tensors use the file's pages, which the system reads on demand and may drop again. Nobody may then
    write into that file or shorten it while they live: they would change, or the process would be killed.

    Deleting the file, or replacing it as `save` does, is safe, but Windows refuses both. Writing to a mapped tensor
    copies it. Bools, unaligned tensors, and PyTorch's that are compressed or not row-major are always copied.

    Tensors are on the CPU and require no gradients. A dtype that corundum lacks is refused. A flat safetensors file
    loads with its keys sorted, and shards in the index's order, followed by any tensors that it does not list. A shard
    outside the index's folder is refused, unless both are links, as in the Hugging Face cache.

    In a PyTorch file, views become independent tensors, any kind of dict a `dict`, a `frozenset` a `set`, a `bytearray`
    `bytes`, a path a pure path, a `torch.Size` a tuple, and a device a string. Lists, tuples, scalars, dtypes, NumPy's
    arrays of numbers or text, namespaces, ranges, slices, dates and times load too. Sparse, quantised and complex
    tensors do not. Only the zip format has checksums, which are verified.
    """
    if is_index(Path(path)):
        return load_shards(Path(path), partial(_load_file, mapped=mmap))
    return _load_file(Path(path), mmap)


def _pytorch() -> Any:
    """It loads on first use, as `zipfile`, `tarfile` and the rest would slow every start."""
    return import_module("corundum.storage.pytorch")


def _load_file(path: Path, mapped: bool) -> Any:
    return _pytorch().load_pytorch(path, mapped) if _pytorch().is_pytorch_file(path) else read(path, mapped)[0]


def read(path: Path, mapped: bool = False) -> tuple[dict[Any, Any], dict[str, str]]:
    """The content of a tensor file, and the user's metadata."""
    with open_tensor_file(path) as file:
        metadata, tensors = _user_metadata(file), file.read(mapped)
    if _STRUCTURE_KEY not in file.metadata:
        return tensors, metadata
    try:
        restored = restore(json.loads(file.metadata[_STRUCTURE_KEY]), tensors)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: the record of how its tensors nest is damaged: {error}.") from None
    if not isinstance(restored, dict):
        raise FormatError(f"{path}: the record of how its tensors nest is damaged: it describes no dict.")
    return restored, metadata


def load_metadata(path: str | PathLike[str]) -> dict[str, str]:
    """The `metadata` that a safetensors file was saved with, of which other files have none. No tensor is read."""
    if is_index(Path(path)) or _pytorch().is_pytorch_file(Path(path)):
        return {}
    with open_tensor_file(Path(path)) as file:
        return _user_metadata(file)


def _user_metadata(file: TensorFile) -> dict[str, str]:
    require_version(file.path, file.metadata.get(_VERSION_KEY, "1"), VERSION, "tensor file")
    return {key: value for key, value in sorted(file.metadata.items()) if not key.startswith(_PREFIX)}


def require_version(path: str | PathLike[str], found: str, supported: int, what: str) -> None:
    """Refuse a file whose format, called `what`, has a version that this corundum does not know."""
    if found in map(str, range(1, supported + 1)):
        return
    if not found.isdecimal() or found.startswith("0"):
        raise FormatError(f"{path} is damaged: {found!r:.40} is not a version of the {what} format.")
    raise NewerVersionError(
        f"{path} is in version {found} of the {what} format, but this corundum reads up to version {supported}. "
        "Upgrade corundum."
    )
