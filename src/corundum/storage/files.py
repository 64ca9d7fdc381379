"""`save` and `load`. What is saved is plain safetensors, which other libraries can read. Loading never runs code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from corundum.ir.errors import FormatError
from corundum.ops import asarray
from corundum.storage.atomic import write_atomically
from corundum.storage.pytorch import is_pytorch_file, load_pytorch
from corundum.storage.structure import flatten, restore

VERSION = 1

_PREFIX = "corundum."
_VERSION_KEY = _PREFIX + "version"
_STRUCTURE_KEY = _PREFIX + "structure"
_DTYPES = frozenset(["BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"])

_PICKLE = "it is a pickle that torch.save did not write, and corundum never unpickles, because that can run code"
_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _PICKLE,
    b"\x1f\x8b\x08": "it is compressed with gzip. Unpack it first",
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the content with `git lfs pull`",
}


def save(tensors: Mapping[Any, Any], path: str | PathLike[str], *, metadata: Mapping[str, str] | None = None) -> None:
    """Write a dict of tensors, such as a `state_dict()`, to a safetensors file. A failure leaves the old file whole.

    The dict may also hold NumPy arrays, numbers, strings, None, and further dicts, lists and tuples.
    `metadata` is text to keep with them, which `load_metadata` returns.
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
    header[_VERSION_KEY] = str(VERSION)
    arrays, structure = flatten(tensors)
    if structure is not None:
        header[_STRUCTURE_KEY] = json.dumps(structure, separators=(",", ":"))
    write_atomically(Path(path), safetensors.numpy.save(arrays, header))


def load(path: str | PathLike[str]) -> Any:
    """Read what `save` or `torch.save` wrote, or any safetensors file. A damaged file raises `FormatError`.

    So does a PyTorch file with anything in it but tensors, numbers and plain containers.
    """
    if is_pytorch_file(Path(path)):
        return load_pytorch(Path(path))
    with _open(Path(path)) as (file, header):
        names = file.keys()
        for name in names:
            if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                raise FormatError(f"{path}: the tensor {name!r} has the dtype {dtype}, which corundum lacks.")
        tensors = {name: asarray(file.get_tensor(name)) for name in names}
    if _STRUCTURE_KEY not in header:
        return tensors
    try:
        restored = restore(json.loads(header[_STRUCTURE_KEY]), tensors)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: the record of how its tensors nest is damaged: {error}.") from None
    if not isinstance(restored, dict):
        raise FormatError(f"{path}: the record of how its tensors nest is damaged: it describes no dict.")
    return restored


def load_metadata(path: str | PathLike[str]) -> dict[str, str]:
    """The `metadata` that a safetensors file was saved with, of which a PyTorch file has none. No tensor is read."""
    if is_pytorch_file(Path(path)):
        return {}
    with _open(Path(path)) as (_, header):
        return {key: value for key, value in sorted(header.items()) if not key.startswith(_PREFIX)}


def require_version(path: str | PathLike[str], found: str, supported: int, what: str) -> None:
    """Refuse a file whose format, called `what`, has a version that this corundum does not know."""
    if found in map(str, range(1, supported + 1)):
        return
    if not found.isdecimal() or found.startswith("0"):
        raise FormatError(f"{path} is damaged: {found!r:.40} is not a version of the {what} format.")
    raise FormatError(
        f"{path} is in version {found} of the {what} format, but this corundum reads up to version {supported}. "
        "Upgrade corundum."
    )


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    with path.open("rb") as raw:  # Python's errors for a folder or a forbidden file are clearer than the library's.
        start = raw.read(32)
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            require_version(path, header.get(_VERSION_KEY, "1"), VERSION, "tensor file")
            yield file, header
    except FormatError:
        raise
    except (SafetensorError, ValueError) as error:  # NumPy raises ValueError for a shape that no array can have.
        raise FormatError(f"{path} is not a readable safetensors file: {_diagnose(start, error)}.") from None


def _diagnose(start: bytes, error: Exception) -> str:
    if not start:
        return "it is empty"
    if start[8:9] == b"{":  # The header's JSON follows its length, whose bytes may look like anything.
        return f"it is damaged or cut short ({error})"
    causes = (cause for signature, cause in _OTHER_FORMATS.items() if start.startswith(signature))
    return next(causes, f"it is damaged, or in another format ({error})")
