"""The JSON of `-symbol.json` files, of every age, as a flat list of records."""

import json
import re
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from corundum.mxnet.base import MXNetFormatError

VARIABLE = "null"
"""The operator of a node that stands for an input or a parameter."""
_WRITTEN_VERSION, _UNSTATED_VERSION = 10901, 800
_LONGEST_NAME = 1024
"""A name is repeated in those of a node's outputs, and looked at wherever the node is read."""
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
"""JSON can escape a surrogate, which no text can be written with."""


class Reference(NamedTuple):
    node: int
    output: int
    version: int = 0
    """1 for a variable that the operator changes."""


class NodeRecord(NamedTuple):
    op: str
    name: str
    attrs: dict[str, str]
    inputs: list[Reference]


def read_graph(content: str | bytes, source: str) -> tuple[list[NodeRecord], list[Reference]]:
    """The nodes, each after those that it reads, and the outputs. Attributes have the meaning of MXNet 1.9.1."""
    try:
        graph = json.loads(content)
    except (ValueError, RecursionError) as error:
        if isinstance(content, bytes) and content.startswith(b"\x12\x01\0\0"):
            raise MXNetFormatError(
                f"{source} holds arrays, not a graph. The graph is in the -symbol.json file."
            ) from None
        raise MXNetFormatError(f"{source} is not an MXNet graph, because it is not valid JSON: {error}.") from None
    if not (isinstance(graph, dict) and isinstance(graph.get("nodes"), list) and graph.get("heads")):
        raise MXNetFormatError(f'{source} is not an MXNet graph, which has lists of "nodes" and "heads".')
    version = _version(graph)
    records = [_record(node, number, version, f"{source}, node {number}") for number, node in enumerate(graph["nodes"])]
    return records, _references(graph["heads"], len(records), f"{source}, heads")


def _version(graph: dict[str, Any]) -> int:
    match graph:
        case {"attrs": {"mxnet_version": [_, int(version)]}}:
            return version
    return _UNSTATED_VERSION


def _record(node: Any, number: int, version: int, where: str) -> NodeRecord:
    if not (isinstance(node, dict) and isinstance(node.get("op"), str) and isinstance(node.get("name"), str)):
        raise MXNetFormatError(f'{where}: a node needs an "op" and a "name".')
    op, name = node["op"], node["name"]
    if len(name) > _LONGEST_NAME:
        raise MXNetFormatError(f"{where}: its name has {len(name):,} characters, and the limit is {_LONGEST_NAME:,}.")
    where = f"{where} ({name!r})"
    attrs: dict[str, str] = {}
    for key in ("attr", "attrs", "param"):
        if not (isinstance(given := node.get(key, {}), dict) and all(map(_is_flat, given.values()))):
            raise MXNetFormatError(f'{where}: "{key}" must map names to strings, numbers or lists of those.')
        attrs |= {attribute: str(value) for attribute, value in given.items()}
    if any(map(_HALF_CHARACTER.search, (op, name, *attrs, *attrs.values()))):
        raise MXNetFormatError(f"{where}: it has text that is not valid Unicode.")
    if op == "Pooling" and "param" in node and "global_pool" not in attrs:  # Before July 2016, sizes rounded up.
        attrs.setdefault("pooling_convention", "full")
    if op in ("argmax", "argmin") and version < 905 and attrs.get("axis") == "-1":  # That once meant all axes.
        del attrs["axis"]
    inputs = _references(node.get("inputs", []), number, where)
    if op == VARIABLE and inputs:
        raise MXNetFormatError(f"{where}: a variable can have no inputs.")
    return NodeRecord(op, name, attrs, inputs)


def _is_flat(value: Any) -> bool:
    return not any(isinstance(item, list | dict) for item in (value if isinstance(value, list) else [value]))


def _references(entries: Any, nodes: int, where: str) -> list[Reference]:
    if not isinstance(entries, list):
        raise MXNetFormatError(f"{where}: expected a list of [node, output] pairs, not {reprlib.repr(entries):.60}.")
    for entry in entries:
        if not (isinstance(entry, list) and len(entry) in (2, 3) and all(type(n) is int and n >= 0 for n in entry)):
            raise MXNetFormatError(f"{where}: {reprlib.repr(entry):.60} is not a pair [node, output].")
        if entry[0] >= nodes:
            raise MXNetFormatError(f"{where}: it reads node {entry[0]}, but only {nodes} come before it.")
    return [Reference(*entry) for entry in entries]


def write_graph(records: Sequence[NodeRecord], heads: Sequence[Reference]) -> str:
    """JSON that MXNet 1.9.1 reads, a line to a node."""
    nodes = [
        json.dumps(
            {"op": op, "name": name, **({"attrs": dict(sorted(attrs.items()))} if attrs else {}), "inputs": inputs},
            ensure_ascii=False,  # MXNet's reader knows no \u escapes.
        )
        for op, name, attrs, inputs in records
    ]
    rest = {
        "arg_nodes": [number for number, record in enumerate(records) if record.op == VARIABLE],
        "heads": heads,
        "attrs": {"mxnet_version": ["int", _WRITTEN_VERSION]},
    }
    listed = ",\n    ".join(nodes)
    fields = [f'"nodes": [\n    {listed}\n  ]', *(f'"{key}": {json.dumps(value)}' for key, value in rest.items())]
    return "{\n  " + ",\n  ".join(fields) + "\n}"
