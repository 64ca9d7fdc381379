"""A module's or a trainer's `.states` file. MXNet's is a pickle, which could run code, so this one is safetensors."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from corundum import storage
from corundum.mxnet.base import MXNetFormatError
from corundum.mxnet.executor import copy_into
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.optimizer import Nadam, Updater
from corundum.storage.files import require_version
from corundum.tensor import asarray

_VERSION_KEY, _VERSION = "mxnet_optimizer_states", 1
_PICKLE = b"\x80"
_SCHEDULE = "m_schedule"


def _arrays_of(state: Any, path: str) -> dict[str, NDArray]:
    if isinstance(state, NDArray):
        return {path: state}
    parts = enumerate(state if isinstance(state, tuple | list) else ())
    return {key: array for number, part in parts for key, array in _arrays_of(part, f"{path}:{number}").items()}


def save_states(path: str | os.PathLike[str], updater: Updater, names: Sequence[str], **notes: str) -> None:
    """`names` are the parameters', by their index. `load_states` returns the `notes`."""
    tensors = {}
    for index, name in enumerate(names):
        if index in updater.states:
            tensors[f"updates:{name}"] = asarray(updater.optimizer._index_update_count.get(index, 0))
            tensors |= {key: x.tensor for key, x in _arrays_of(updater.states[index], f"state:{name}").items()}
    if isinstance(updater.optimizer, Nadam):
        tensors[_SCHEDULE] = asarray(updater.optimizer.m_schedule, dtype="float64")
    storage.save(tensors, path, metadata={_VERSION_KEY: str(_VERSION), **notes})


def load_states(path: str | os.PathLike[str], updater: Updater, parameters: Mapping[str, NDArray]) -> dict[str, str]:
    with Path(path).open("rb") as file:
        start = file.read(9)
    if start.startswith(_PICKLE) and not start.endswith(b"{"):
        raise MXNetFormatError(
            f"{path} is MXNet's pickle, which is never loaded. Go on without the optimizer's states."
        )
    if _VERSION_KEY not in (metadata := storage.load_metadata(path)):
        raise MXNetFormatError(f"{path} holds no optimizer states.")
    require_version(path, metadata[_VERSION_KEY], _VERSION, "optimizer states")
    tensors, optimizer = storage.load(path), updater.optimizer
    states, counts, arrays = {}, {}, dict[str, NDArray]()
    for index, (name, parameter) in enumerate(parameters.items()):
        if (count := tensors.pop(f"updates:{name}", None)) is not None:
            states[index], counts[index] = optimizer.create_state_multi_precision(index, parameter), int(count)
            arrays |= _arrays_of(states[index], f"state:{name}")
    schedule = tensors.pop(_SCHEDULE, None)
    if arrays.keys() != tensors.keys() or (schedule is not None) != isinstance(optimizer, Nadam):
        raise MXNetFormatError(f"{path} holds the states of another optimizer, or of other parameters.")
    copy_into(arrays, tensors)
    if isinstance(optimizer, Nadam):
        optimizer.m_schedule = float(schedule)
    updater.states.update(states.items())
    optimizer._index_update_count.update(counts.items())
    optimizer.num_update = max([optimizer.num_update, *counts.values()])
    return metadata
