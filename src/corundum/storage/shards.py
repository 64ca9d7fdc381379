"""Sharded checkpoints, as transformers writes them: a JSON index whose `weight_map` names the file of each tensor."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from corundum.ir.errors import FormatError
from corundum.tensor import Tensor

_MAX_INDEX_BYTES = 64 << 20
_MAX_SHARDS = 10_000


def is_index(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(512)
    if start[4:9] == b"\0\0\0\0{":  # A safetensors file, whose first bytes are a length and may look like anything.
        return False
    text = start.decode(json.detect_encoding(start), "ignore")
    return text.lstrip().startswith("{") or path.name.endswith(".index.json")


def load_shards(index: Path, load: Callable[[Path], Any]) -> dict[str, Tensor]:
    """The index's tensors in its order, and then any that only the shards have."""
    weight_map = _read_weight_map(index)
    paths = {shard: _shard_path(index, shard) for shard in dict.fromkeys(weight_map.values())}  # Before any is read.
    listed = defaultdict(list)
    for name, shard in weight_map.items():
        listed[paths[shard]].append(name)
    tensors: dict[str, Any] = dict.fromkeys(weight_map)
    for path, names in listed.items():
        content, shard = _load_shard(index, path, weight_map[names[0]], load), weight_map[names[0]]
        if missing := [name for name in names if name not in content]:
            more = f", nor {len(missing) - 1} more of its tensors" * (len(missing) > 1)
            raise FormatError(
                f"{index} lists {missing[0]!r:.200} in the shard {shard!r}, which does not hold it{more}. "
                "Are the files from different checkpoints?"
            )
        tensors |= {name: x for name, x in content.items() if name not in tensors} | {x: content[x] for x in names}
    return tensors


def _load_shard(index: Path, path: Path, shard: str, load: Callable[[Path], Any]) -> dict[str, Tensor]:
    try:
        content = load(path)
    except FormatError as error:  # A link's target may have a name that says nothing.
        raise FormatError(f"{index}: the shard {shard!r} cannot be loaded. {error}") from None
    if not (isinstance(content, dict) and all(isinstance(x, Tensor) for x in content.values())):
        raise FormatError(f"{index}: the shard {shard!r} is not a flat dict of tensors.")
    return content


def _read_weight_map(index: Path) -> dict[str, str]:
    if index.stat().st_size > _MAX_INDEX_BYTES:
        raise FormatError(f"{index} is JSON of over {_MAX_INDEX_BYTES >> 20} MiB, the limit for an index of shards.")
    try:
        content = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{index} is not valid JSON, as an index of shards must be: {error}.") from None
    if not isinstance(content, dict) or (weight_map := content.get("weight_map")) is None:
        raise FormatError(f"{index} is JSON, but no index of shards: it has no 'weight_map'.")
    if not (isinstance(weight_map, dict) and all(isinstance(shard, str) for shard in weight_map.values())):
        raise FormatError(f"{index} is damaged: its 'weight_map' must map each tensor's name to a shard's.")
    if (count := len(set(weight_map.values()))) > _MAX_SHARDS:
        raise FormatError(f"{index} lists {count:,} shards, and the limit is {_MAX_SHARDS:,}.")
    return weight_map


def _shard_path(index: Path, shard: str) -> Path:
    outside = FormatError(f"{index} lists the shard {shard!r:.200}, which is outside its folder.")
    name = PureWindowsPath(shard)  # It takes both separators, so an index means the same on every system.
    if name.anchor or ".." in name.parts or ":" in shard:
        raise outside
    path = index.parent.joinpath(*name.parts)
    if not os.path.isfile(path):  # noqa: PTH113 - Path's own method raises for a name that is too long.
        raise FormatError(f"{index} lists the shard {shard!r:.200}, but its folder has no such file.")
    # In the Hugging Face cache every file is a link into a store, the index too.
    if not (path.resolve().is_relative_to(index.parent.resolve()) or index.is_symlink()):
        raise outside
    return path.resolve()
