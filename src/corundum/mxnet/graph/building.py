"""Making nodes: the variables that an operator's missing inputs become, and graphs from and to JSON."""

import re
from collections.abc import Sequence

from corundum.mxnet.base import MXNetError, MXNetFormatError, require
from corundum.mxnet.files.graphs import VARIABLE, NodeRecord, Reference, read_graph, write_graph
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, walk
from corundum.mxnet.operator import is_registered
from corundum.mxnet.registry import NOTES, OPERATORS

_NOTE = re.compile(rf"(?:(\w+)_)?({'|'.join(NOTES)})")
"""What old scripts and graphs note on a node without underscores, or on one of its inputs, as in `weight_lr_mult`."""

_ZERO, _ONE = '["zero", {}]', '["one", {}]'
_INITIALIZERS = {"moving_mean": _ZERO, "moving_var": _ONE, "moving_avg": _ZERO}
_OWN_INITIALIZERS = {
    ("LeakyReLU", "gamma"): '["Constant", {"value": 0.25}]',
    ("UpSampling", "weight"): '["bilinear", {}]',
}
_MOST_OUTPUTS = 1 << 16
"""Of a node. A file's nodes together may have as many, and one more for each of its bytes."""


def is_note(key: str) -> bool:
    return bool(_NOTE.fullmatch(key))


def with_marked_notes(attrs: dict[str, str]) -> dict[str, str]:
    """With the double underscores that tell a note from an operator's attribute."""
    return {f"__{key}__" if is_note(key) else key: value for key, value in attrs.items()}


def connect(node: SymbolNode, inputs: Sequence[NodeEntry | None]) -> SymbolNode:
    """Give a new node its inputs. Each that is missing becomes a variable that is named after the node."""
    names, entries = node.input_names, []
    assert node.operator is not None
    if names or not node.operator.variadic:
        require(len(inputs) <= len(names), f"{node.kind} takes {len(names)} inputs, not {len(inputs)}.")
    outputs = node.operator.output_count(node.attributes)
    require(0 <= outputs <= _MOST_OUTPUTS, f"{node.kind} may have up to {_MOST_OUTPUTS:,} outputs, not {outputs}.")
    for position, entry in enumerate([*inputs, *[None] * (len(names) - len(inputs))]):
        role = names[position] if names else ""
        entry = entry or NodeEntry(SymbolNode(None, f"{node.name}_{role}" if node.name else role, dict(node.attrs)))
        if entry.node.operator is None:
            if initializer := _OWN_INITIALIZERS.get((node.kind, role), _INITIALIZERS.get(role)):
                entry.node.attrs.setdefault("__init__", initializer)
            for note in ("lr_mult", "wd_mult"):
                if (value := node.attrs.get(f"__{role}_{note}__")) is not None:
                    entry.node.attrs[f"__{note}__"] = value
        entries.append(entry)
    node.inputs = tuple(entries)
    return node


def from_json(content: str | bytes, source: str) -> list[NodeEntry]:
    """The heads of the graph in a file. `source` is for messages."""
    records, heads = read_graph(content, source)
    _require_known(records, source)
    nodes: list[SymbolNode] = []

    def entries(references: Sequence[Reference]) -> list[NodeEntry]:
        for node, output, _ in references:
            count = len(nodes[node].output_names)
            require(output < count, f"it reads output {output} of {nodes[node].name!r}, which has {count}.")
        return [NodeEntry(nodes[node], output) for node, output, _ in references]

    where, room = "heads", _MOST_OUTPUTS + len(content)
    try:
        for number, (op, name, attrs, inputs) in enumerate(records):
            where = f"node {number} ({name!r})"
            node = SymbolNode(None if op == VARIABLE else OPERATORS[op], name, with_marked_notes(attrs))
            if node.operator:
                connect(node, entries(inputs))
                _require_inputs(node, len(inputs))
                room -= len(node.output_names)
                require(room >= 0, "the nodes up to here have far more outputs than so small a graph can use.")
            nodes.append(node)
        where = "heads"
        return entries(heads)
    except MXNetError as error:
        raise MXNetFormatError(f"{source}, {where}: {error}") from None


def _require_inputs(node: SymbolNode, listed: int) -> None:
    """Graphs before 0.9 list no auxiliary states, so only those may have been made."""
    count = len(node.inputs)
    require(set(range(listed, count)).issubset(node.states[:count]), f"{node.kind} takes {count} inputs, not {listed}.")
    require(all(position < count for position in node.states), f"{node.kind} has too few inputs.")


def _require_known(records: Sequence[NodeRecord], source: str) -> None:
    unknown: dict[str, list[str]] = {}
    for op, name, attrs, _ in records:
        if op == "Custom" and not is_registered(op_type := attrs.get("op_type", "")):
            unknown.setdefault(f"Custom {op_type!r}, which mx.operator.register must define first", []).append(name)
        elif op != VARIABLE and op not in OPERATORS:
            unknown.setdefault(op, []).append(name)
    if unknown:
        lines = [
            f"\n  {op} (node {names[0]!r}{f' and {len(names) - 1} more' * (len(names) > 1)})"
            for op, names in unknown.items()
        ]
        raise MXNetFormatError(f"{source} uses operators that corundum does not have:{''.join(lines)}")


def to_json(heads: Sequence[NodeEntry]) -> str:
    numbers = {node: number for number, node in enumerate(walk(heads))}

    def references(entries: Sequence[NodeEntry], states: Sequence[int] = ()) -> list[Reference]:
        return [Reference(numbers[node], output, int(i in states)) for i, (node, output) in enumerate(entries)]

    records = [
        NodeRecord(node.kind or VARIABLE, node.name, node.attrs, references(node.inputs, node.states))
        for node in numbers
    ]
    return write_graph(records, references(heads))
