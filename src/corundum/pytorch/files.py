"""An imported model as a tensor file: its weights, and in its metadata its graphs as JSON.

Opening one checks every part of it, and runs nothing. An operator is only a key into the table.
"""

import json
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from corundum.ir.dtypes import ALL
from corundum.ir.errors import CorundumError, FormatError
from corundum.nn import Parameter
from corundum.pytorch.builtins import ARITHMETIC
from corundum.pytorch.graph import INPUT, Graph, Named, Node, Ref, function_of, map_leaves
from corundum.pytorch.module import PARAMETER, ROLES, ImportedModule, Layout
from corundum.pytorch.signature import Signature
from corundum.pytorch.structure import KINDS, MOST_DEPTH, class_of
from corundum.pytorch.variants import Situation, Variant, Variants
from corundum.storage.files import load, load_metadata, require_version, save
from corundum.tensor import Tensor

VERSION = 1
VERSION_KEY, _MODEL_KEY = "imported_version", "imported_model"
MOST_MODULES = 100_000
"""Counting one for each path to it."""
MOST_MODULE_DEPTH, MOST_VARIANTS = 100, 1_000
_DTYPES = frozenset(map(str, ALL))
_NAMES = {
    "dtype": _DTYPES,
    "device": {"cpu"},
    "layout": {"strided"},
    "memory_format": {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"},
}
_SCALARS = bool, int, float, str, type(None)


def _keys(layout: Layout) -> list[str]:
    """The name of each tensor in the file: its first path in the model."""
    paths = {0: ""}
    for number in layout.order():
        for name, child in layout.modules[number][1]:
            paths.setdefault(child, f"{paths[number]}{name}.")
    return [paths[number] + name for (number, name, _), *_ in layout.tensors]


def save_imported(model: ImportedModule, path: str | PathLike[str]) -> None:
    tensors = dict(zip(_keys(model._tree.layout), model._weights(model._parts()), strict=True))
    save(tensors, path, metadata=design_of(model))


def design_of(model: ImportedModule) -> dict[str, str]:
    layout, parts, sources = model._tree.layout, model._parts(), dict[str, int]()
    weights = [vars(parts[number])[name] for number, name in model._tree.places]  # A quantised one is a module.

    def leaf(x: Any) -> Any:
        if isinstance(x, Graph):
            return {"graph": graph(x)}
        return {"ref": x.node} if isinstance(x, Ref) else {x.kind: x.name} if isinstance(x, Named) else x

    def graph(x: Graph) -> list[Any]:
        nodes = [node.mapped(leaf)._replace(source=sources.setdefault(node.source, len(sources))) for node in x.nodes]  # type: ignore[arg-type]
        return [nodes, map_leaves(leaf, x.outputs)]

    variants = [
        x._asdict() | {"conditions": graph(x.conditions), "graph": graph(x.graph)} for x in model._variants.completed()
    ]
    content = {
        **layout._asdict(),
        "frozen": [position for position, x in enumerate(weights) if not getattr(x, "requires_grad", False)],
        "signature": model._signature.parameters,
        "variants": variants[:MOST_VARIANTS],
        "sources": list(sources),
    }
    return {VERSION_KEY: str(VERSION), _MODEL_KEY: json.dumps(content, separators=(",", ":"))}


def load_imported(path: str | PathLike[str], tensors: Mapping[str, Tensor] | None = None) -> ImportedModule:
    """In evaluation mode. `tensors` take the place of the file's."""
    metadata = load_metadata(path)
    require_version(path, metadata.get(VERSION_KEY, ""), VERSION, "imported model")
    tensors = load(path) if tensors is None else tensors
    try:
        return _Reader(json.loads(metadata[_MODEL_KEY])).model(tensors).eval()
    except KeyError as error:
        raise FormatError(f"{path} is damaged: it lacks {error.args[0]!r:.80}.") from None
    except (CorundumError, ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"{path} does not hold an imported model that can be opened: {error!s:.300}") from None


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid.")


def _is_index(value: Any, count: int) -> bool:
    return type(value) is int and 0 <= value < count


def _is_list(value: Any, kind: type) -> bool:
    return type(value) is list and all(type(each) is kind for each in value)


class _Reader:
    def __init__(self, content: Any) -> None:
        _require(type(content) is dict and _is_list(content["sources"], str), "its description")
        self._content, self._sources = content, content["sources"]

    def model(self, tensors: Mapping[str, Any]) -> ImportedModule:
        content, layout = self._content, self._layout()
        _require(_is_list(content["frozen"], int), "the list of frozen weights")
        weights, frozen, keys = list[Tensor](), set(content["frozen"]), _keys(layout)
        _require(len(set(keys)) == len(keys), "the list of tensors")
        for position, (key, places) in enumerate(zip(keys, layout.tensors, strict=True)):
            _require(isinstance(tensor := tensors[key], Tensor), f"the tensor {key!r}")
            weights.append(Parameter(tensor, position not in frozen) if places[0][2] == PARAMETER else tensor)
        _require(
            _is_list(content["variants"], dict) and 0 < len(content["variants"]) <= MOST_VARIANTS, "the list of graphs"
        )
        variants = [self._variant(each, len(layout.modules), len(weights)) for each in content["variants"]]
        _require(_is_list(content["signature"], list), "the signature")
        for parameter in content["signature"]:
            _require(2 <= len(parameter) <= 4 and all(isinstance(x, _SCALARS) for x in parameter), "the signature")
            _require(str(parameter[0]).isidentifier(), "a parameter's name")
        return ImportedModule(
            layout, weights, Signature(content["signature"]), Variants(layout.modules[0][0], variants)
        )

    def _layout(self) -> Layout:
        layout = Layout(self._content["modules"], self._content["tensors"], self._content.get("contrary", []))
        _require(
            _is_list(layout.modules, list) and 0 < (count := len(layout.modules)) <= MOST_MODULES, "the list of modules"
        )
        _require(_is_list(layout.tensors, list), "the list of tensors")
        names = set()
        for number, (kind, children) in enumerate(layout.modules):
            _require(type(kind) is str and _is_list(children, list), "a module")
            for name, child in children:
                _require(
                    type(name) is str and _is_index(child, count) and (number, name) not in names, "a module's child"
                )
                names.add((number, name))
        for places in layout.tensors:
            _require(places and _is_list(places, list), "a tensor's place")
            for number, name, role in places:
                _require(_is_index(number, count) and type(name) is str and role in ROLES, "a tensor's place")
                _require((number, name) not in names and name != "forward", "a tensor's name")
                names.add((number, name))
        _require(_is_list(layout.contrary, list) and len(layout.contrary) <= count, "the list of modes")
        for number, evaluation, training in layout.contrary:
            _require(all(_is_index(x, count) for x in [number, *evaluation, *training]), "the list of modes")
        # Shared modules could give a small file more paths than can be listed.
        paths, depths = dict.fromkeys(range(count), 0) | {0: 1}, dict.fromkeys(range(count), 0)
        _require(len(order := layout.order()) == count, "the tree of modules")
        for number in order:
            for _, child in layout.modules[number][1]:
                paths[child], depths[child] = paths[child] + paths[number], max(depths[child], depths[number] + 1)
            _require(
                paths[number] <= MOST_MODULES and depths[number] <= MOST_MODULE_DEPTH, "the size of the tree of modules"
            )
        _require(sum(paths.values()) <= MOST_MODULES, "the size of the tree of modules")
        return layout

    def _variant(self, content: dict[str, Any], modules: int, weights: int) -> Variant:
        situation = Situation(*content["situation"])
        _require(_is_list(situation.inputs, list) and _is_list(situation.dtypes, str), "a graph's list of inputs")
        _require(all(dtype in _DTYPES and _is_index(ndim, 65) for dtype, ndim in situation.inputs), "a graph's input")
        _require(re.fullmatch(f"[01]{{{modules}}}", situation.training), "a graph's mode")
        inputs = _count_leaves(situation.arguments)
        _require(inputs == len(situation.inputs) and situation.arguments[0] == "dict", "a graph's list of arguments")
        conditions, graph = self._graph(content["conditions"], inputs), self._graph(content["graph"], inputs + weights)
        _require(all(x.operator in (INPUT, "size", *ARITHMETIC) for x in conditions.nodes), "a condition")
        meanings, written, outputs = content["meanings"], content["written"], graph.outputs
        _require(_is_list(meanings, str) and len(meanings) == len(conditions.outputs), "the list of conditions")
        _require(_is_list(written, int) and all(_is_index(x, inputs + weights) for x in written), "the list of writes")
        counts = [_count_leaves(content["result"]), len(written)]
        _require(_is_list(outputs, list) and list(map(len, outputs)) == counts, "a graph's list of results")
        return Variant(situation, conditions, meanings, graph, content["result"], written)

    def _graph(self, content: Any, inputs: int, depth: int = 0) -> Graph:
        listed, outputs = content
        _require(_is_list(listed, list) and type(outputs) is list, "a graph")
        nodes: list[Node] = []
        for operator, args, kwargs, source, taped in listed:
            _require(type(args) is list and type(kwargs) is dict and type(taped) is bool, "a node")
            _require(type(operator) is str and _is_index(source, len(self._sources)), "a node")
            if operator == INPUT:
                _require(len(args) == 1 and _is_index(args[0], inputs) and not kwargs, "an input's number")
            elif function_of(operator) is None:
                raise ValueError(f"it has the operator {operator!r:.80}, which this corundum lacks.")
            if operator == "custom_gradient":
                nested, results, saved = args[:3]
                backward = nested["graph"]
                _require(depth < MOST_DEPTH, "the nesting of graphs")
                args = [
                    self._graph(backward, len(results) + len(saved), depth + 1),
                    *self._argument(args[1:], len(nodes)),
                ]
            else:
                args = self._argument(args, len(nodes))
            kwargs = {name: self._argument(value, len(nodes)) for name, value in kwargs.items()}
            nodes.append(Node(operator, args, kwargs, self._sources[source], taped))
        return Graph(nodes, self._argument(outputs, len(nodes)))

    def _argument(self, value: Any, earlier: int, depth: int = 0) -> Any:
        if type(value) is list:
            _require(depth < MOST_DEPTH, "the nesting of an argument")
            return [self._argument(part, earlier, depth + 1) for part in value]
        if type(value) is not dict:
            return value
        ((kind, name),) = value.items()
        _require(
            _is_index(name, earlier) if kind == "ref" else name in _NAMES.get(kind, ()), f"the argument {value!r:.80}"
        )
        return Ref(name) if kind == "ref" else Named(kind, name)


def _count_leaves(structure: Any, depth: int = 0) -> int:
    """Checks the structure too."""
    match structure:
        case ["leaf"]:
            return 1
        case ["constant", value] if isinstance(value, _SCALARS):
            return 0
        case [str(kind), str(name), list(keys), list(parts)] if kind in KINDS and depth <= MOST_DEPTH:
            wanted: Sequence[Any] = () if kind in ("tuple", "list") else parts
            _require(
                all(isinstance(x, str | int) for x in keys) and len(set(keys)) == len(keys) == len(wanted),
                "a container",
            )
            if kind not in ("tuple", "list", "dict"):
                class_of(kind, name, tuple(keys))
            return sum(_count_leaves(part, depth + 1) for part in parts)
    raise ValueError("the structure of a call or of a result is not valid.")
