"""Finding a model's graph and weights: beside each other in a folder, or in an archive."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from corundum.ir.spec import Shape
from corundum.mxnet.base import MXNetError, MXNetFormatError
from corundum.mxnet.files.archives import is_archive, read_members

_GRAPH, _SHAPES = "-symbol.json", "-shapes.json"


class File(NamedTuple):
    name: str
    content: bytes


class Checkpoint(NamedTuple):
    graph: File
    weights: File
    input_shapes: dict[str, Shape]
    """What SageMaker notes in a `-shapes.json`, if there is one."""


def find_checkpoint(path: Path, weights: Path | None, epoch: int | None) -> Checkpoint:
    """`path` is a prefix, a graph, a `.params` file, an archive or a folder. The epoch is by default the latest."""
    if is_archive(path):
        return _from_archive(path, weights, epoch)
    folder = path if path.is_dir() and not Path(f"{path}{_GRAPH}").exists() else path.parent
    _require_present(folder)
    names = sorted(entry.name for entry in folder.iterdir())
    if folder == path:
        graph = _only_graph(names, str(path))
    elif path.suffix == ".params":
        graph, weights = re.sub(r"(-\d+)?\.params$", _GRAPH, path.name), weights or path
        _require_present(path)
        require_graph_beside(path, folder / graph)
    else:
        graph = path.name if path.suffix == ".json" or path.is_file() else path.name + _GRAPH
        for name in names:
            if re.fullmatch(re.escape(path.name) + r"(-\d+)?\.params", name):
                require_graph_beside(folder / name, folder / graph)
    found = read_file(folder / graph)
    weights = weights or folder / _weights_of(graph, names, epoch, str(folder))
    notes = folder / _notes_of(graph, names)
    return Checkpoint(found, read_file(weights), _input_shapes(notes.read_bytes() if notes.is_file() else b""))


class MissingFileError(MXNetError, FileNotFoundError):
    """Scripts that were written for MXNet catch the one, and others the other."""


def read_file(path: str | os.PathLike[str]) -> File:
    _require_present(Path(path))
    return File(str(path), Path(path).read_bytes())


def _require_present(path: Path) -> None:
    if not path.exists():
        raise MissingFileError(f"There is no file {path}.")


def require_graph_beside(weights: Path, graph: Path) -> None:
    if weights.exists() and not graph.exists():
        raise MXNetFormatError(
            f"{weights} holds only weights, and the graph that goes with them, {graph}, is missing. Weights from "
            "Gluon's save_parameters have none: define the net with corundum.mxnet.gluon and call "
            "net.load_parameters. To write both files, call net.hybridize(), run the net once, and call "
            "net.export(prefix). mx.nd.load reads the arrays alone."
        )


def _prefix(graph: str) -> str:
    return graph.removesuffix(_GRAPH).removesuffix(".json")


def _only_graph(names: Collection[str], where: str) -> str:
    graphs = [name for name in names if name.endswith("symbol.json")]
    if len(graphs) > 1:
        raise MXNetFormatError(f"{where} holds several graphs, so load one of them by its path: {', '.join(graphs)}.")
    if not graphs:
        beside = ", only weights" if any(name.endswith(".params") for name in names) else ""
        raise MXNetFormatError(f"{where} holds no graph, which is a file named *{_GRAPH}{beside}.")
    return graphs[0]


def _weights_of(graph: str, names: Collection[str], epoch: int | None, where: str) -> str:
    pattern = re.compile(re.escape(_prefix(graph)) + r"(?:-(\d+))?\.params")
    epochs = {int(match[1] or 0): name for name in names if (match := pattern.fullmatch(name))}
    if epochs and (epoch is None or epoch in epochs):
        return epochs[max(epochs) if epoch is None else epoch]
    others = [name for name in names if name.endswith(".params") or name == "params"]
    if epoch is None and len(others) == 1 and sum(name.endswith("symbol.json") for name in names) == 1:
        return others[0]  # Such as model-symbol.json with model-best.params.
    wanted = f"{_prefix(graph)}-{epoch or 0:04d}.params"
    advice = f"It has {', '.join(others)}. " if others else ""
    raise MXNetFormatError(
        f"{where} has no weights for {graph}, such as {wanted}. {advice}Give their path as `weights`."
    )


def _notes_of(graph: str, names: Collection[str]) -> str:
    """SageMaker's image classifier writes `model-shapes.json` beside a graph of another name."""
    own, alone = _prefix(graph) + _SHAPES, sum(name.endswith("symbol.json") for name in names) == 1
    return own if own in names or not alone else f"model{_SHAPES}"


def _input_shapes(content: bytes) -> dict[str, Shape]:
    """They are only a hint, so a file of another form gives none."""
    with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return {str(entry["name"]): tuple(map(int, entry["shape"])) for entry in json.loads(content)}
    return {}


def _from_archive(path: Path, weights: Path | None, epoch: int | None) -> Checkpoint:
    _require_present(path)
    members = read_members(path)
    graph = _only_graph(members, str(path))

    def member(name: str) -> File:
        return File(f"{name} in {path}", members[name])

    found = read_file(weights) if weights else member(_weights_of(graph, members, epoch, str(path)))
    return Checkpoint(member(graph), found, _input_shapes(members.get(_notes_of(graph, members), b"")))
