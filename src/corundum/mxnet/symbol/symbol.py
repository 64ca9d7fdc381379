"""`Symbol`: some outputs of a graph."""

import operator
import os
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from corundum.ir.dtypes import DType, as_dtype
from corundum.ir.spec import Shape
from corundum.mxnet.attribute import in_scope
from corundum.mxnet.base import MXNetError, require
from corundum.mxnet.context import Context, current_context
from corundum.mxnet.executor import Executor, Requests, requests_for, zeros_of
from corundum.mxnet.files.checkpoints import read_file
from corundum.mxnet.graph.building import connect, from_json, is_note, to_json, with_marked_notes
from corundum.mxnet.graph.inference import Inference, infer_dtypes, is_known
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, arguments_in, rewritten, states_in, variables_in, walk
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.methods import OperatorMethods
from corundum.mxnet.name import name_for
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.parsing import as_text
from corundum.mxnet.registry import find
from corundum.mxnet.signatures import split_arguments
from corundum.storage.atomic import write_atomically
from corundum.wording import some_of

Bound = Sequence[NDArray] | Mapping[str, NDArray]
Lists = tuple[Any, Any, Any]
"""Something of each argument, of each output and of each auxiliary state."""


class Symbol(OperatorMethods):
    """A graph, known by its outputs. The functions of `mx.sym` make symbols from others, beginning with `var`."""

    __slots__ = ("heads",)
    _broadcasts = False

    def __init__(self, heads: Sequence[NodeEntry]) -> None:
        self.heads = tuple(heads)

    def _operate(self, name: str, /, *args: Any, **kwargs: Any) -> "Symbol":
        return create(name, (self, *args), kwargs)

    def astype(self, dtype: Any, **kwargs: Any) -> "Symbol":
        return self._operate("cast", dtype=dtype, **kwargs)

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no value, so it is neither true nor false. Test it with `is None`.")

    def __repr__(self) -> str:
        if self.name is None:
            return f"<Symbol group [{', '.join(head.node.name for head in self.heads)}]>"
        return f"<Symbol {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(remove_amp_cast=False),)

    # Outputs

    def __len__(self) -> int:
        return len(self.heads)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol([head]) for head in self.heads)

    def __getitem__(self, index: int | str | slice) -> "Symbol":
        """An output, by its position or by its name in `list_outputs`."""
        if isinstance(index, slice):
            return Symbol(self.heads[index])
        if not isinstance(index, str):
            return Symbol([self.heads[operator.index(index)]])
        found = {head.key: head for head in self.heads if head.name == index}
        if len(found) > 1:
            raise ValueError(f"There are {len(found)} outputs named {index!r}.")
        if not found:
            guesses = " or ".join(
                map(repr, get_close_matches(f"{index.removesuffix('_output')}_output", self.list_outputs()))
            )
            raise ValueError(f"There is no output {index!r}.{f' Did you mean {guesses}?' * bool(guesses)}")
        return Symbol(list(found.values()))

    def get_internals(self) -> "Symbol":
        """A group of every variable and every operator's outputs."""
        return Symbol([entry for node in walk(self.heads) for entry in node.outputs])

    def get_children(self) -> "Symbol | None":
        """A group of the inputs of the last operator, or None for a variable."""
        inputs = [entry for node in dict.fromkeys(head.node for head in self.heads) for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def __call__(self, *inputs: "Symbol", name: str | None = None, **named: "Symbol") -> "Symbol":
        """A copy with other symbols in the places of its arguments, and with another name if one is given."""
        given = self._by_argument(inputs, named)
        if not all(isinstance(symbol, Symbol) for symbol in given.values()):
            raise TypeError("A symbol is composed with other symbols. To run it on arrays, use eval or bind.")
        entries = {key: [_only_output(symbol, key)] for key, symbol in given.items()}
        copy = Symbol(rewritten(self.heads, lambda node: None if node.operator else entries.get(node.name)))
        if name is not None and copy._node("A new name").operator:
            copy.heads[0].node.name = name
        return copy

    # Names and attributes

    @property
    def name(self) -> str | None:
        """That of the last node, or None for a group of several."""
        return self.heads[0].node.name if len({head.node for head in self.heads}) == 1 else None

    def _node(self, what: str) -> SymbolNode:
        require(self.name is not None, f"{what} belongs to one node, and this symbol is a group.")
        return self.heads[0].node

    def list_arguments(self) -> list[str]:
        """The variables that are inputs or parameters."""
        return arguments_in(walk(self.heads))

    def list_auxiliary_states(self) -> list[str]:
        """The variables that operators update themselves, such as moving means."""
        return states_in(walk(self.heads))

    def list_inputs(self) -> list[str]:
        return variables_in(walk(self.heads))

    def list_outputs(self) -> list[str]:
        return [head.name for head in self.heads]

    def attr(self, key: str) -> str | None:
        return None if self.name is None else self.list_attr().get(key)

    def list_attr(self) -> dict[str, str]:
        return _listed(self._node("An attribute"))

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every node that has any, by its name."""
        return {node.name: _listed(node) for node in walk(self.heads) if node.attrs}

    def _set_attr(self, **attrs: str) -> None:
        self._node("An attribute").attrs.update(with_marked_notes(attrs))

    # Inference

    def _by_argument(self, listed: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """Values that were given in the order of `list_arguments` or by name, without those that are None."""
        if listed and named:
            raise ValueError("Give the arguments by position or by name, not both.")
        arguments = self.list_arguments()
        require(len(listed) <= len(arguments), f"The graph has {len(arguments)} arguments, not {len(listed)}.")
        if unknown := sorted(named.keys() - set(self.list_inputs())):
            inputs = [name for name in arguments if name not in GraphFunction(self.heads).weights]
            raise MXNetError(f"The graph has no argument {', '.join(unknown)}. Its inputs are {', '.join(inputs)}.")
        given = {**dict(zip(arguments, listed, strict=False)), **named}
        return {name: value for name, value in given.items() if value is not None}

    def _lists(self, found: Mapping[Hashable, Any]) -> Lists:
        nodes = walk(self.heads)
        keys: Lists = arguments_in(nodes), [head.key for head in self.heads], states_in(nodes)
        arguments, outputs, states = ([found[key] for key in each] for each in keys)
        return arguments, outputs, states

    def _inferred(self, shapes: Mapping[str, Any], dtypes: Mapping[str, Any]) -> Inference:
        checked = {name: _shape(name, shape) for name, shape in shapes.items()}
        return Inference(walk(self.heads), checked, _dtypes(dtypes))

    def infer_shape_partial(self, *shapes: Shape | None, **named: Shape) -> Lists:
        """`infer_shape`, which gives `()` for an unknown shape and 0 for an unknown length."""
        return self._lists(self._inferred(self._by_argument(shapes, named), {}).shapes)

    def infer_shape(self, *shapes: Shape | None, **named: Shape) -> Lists:
        """The shapes of the arguments, the outputs and the auxiliary states, or three times None if any is unknown."""
        found = self.infer_shape_partial(*shapes, **named)
        if all(is_known(shape) for each in found for shape in each):
            return found
        unknown = [name for name, shape in zip(self.list_arguments(), found[0], strict=True) if not is_known(shape)]
        warnings.warn(f"The shapes of {some_of(unknown) or 'some outputs'} cannot be inferred.", stacklevel=2)
        return None, None, None

    def infer_type(self, *dtypes: Any, **named: Any) -> Lists:
        """The dtypes of the arguments, the outputs and the auxiliary states. What nothing decides is float32."""
        found = infer_dtypes(walk(self.heads), _dtypes(self._by_argument(dtypes, named)))
        return self._lists({key: dtype.type for key, dtype in found.items()})

    infer_type_partial = infer_type

    # Files

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph as MXNet 1.9.1 reads it, by default without the casts of automatic mixed precision."""

        def uncast(node: SymbolNode) -> Sequence[NodeEntry] | None:
            return node.inputs if node.kind in ("amp_cast", "amp_multicast") else None

        return to_json(rewritten(self.heads, uncast) if remove_amp_cast else self.heads)

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = True) -> None:
        write_atomically(Path(fname), self.tojson(remove_amp_cast).encode())

    # Running

    def bind(
        self,
        ctx: Context,
        args: Bound,
        args_grad: Bound | None = None,
        grad_req: Requests = "write",
        aux_states: Bound | None = None,
    ) -> Executor:
        """An executor on these arrays, each kind a list or a dict. Only arguments in `args_grad` get a gradient."""
        program = GraphFunction(self.heads)
        arguments = _named("args", args, program.arguments)
        gradients = _named("args_grad", args_grad or {}, program.arguments, optional=True)
        return Executor(
            program, ctx, arguments, gradients, grad_req, _named("aux_states", aux_states or {}, program.states)
        )

    def simple_bind(
        self, ctx: Context, grad_req: Requests = "write", type_dict: Mapping[str, Any] | None = None, **shapes: Shape
    ) -> Executor:
        """An executor on new arrays of zeros, whose shapes follow from those of the inputs.

        As in MXNet, the shape of a variable that the graph lacks is passed over, such as a label's once it is cut off.
        """
        program, found = GraphFunction(self.heads), self._inferred(shapes, type_dict or {})
        found.require_known(program.arguments + program.states)
        requests = requests_for(program.arguments, grad_req)
        arguments, gradients, states = (
            {name: zeros_of(found.spec(name), ctx) for name in names}
            for names in (program.arguments, requests, program.states)
        )
        return Executor(program, ctx, arguments, gradients, requests, states)

    def eval(self, ctx: Context | None = None, **arrays: NDArray) -> list[NDArray]:
        """The outputs for these values of the arguments."""
        return self.bind(ctx or current_context(), arrays).forward()


def _listed(node: SymbolNode) -> dict[str, str]:
    """A node's attributes, with its notes under their old names too."""
    return {key[2:-2]: value for key, value in node.attrs.items() if is_note(key[2:-2])} | node.attrs


def _shape(name: str, shape: Any) -> Shape:
    try:
        return tuple(max(operator.index(length), 0) for length in shape)
    except TypeError:
        raise TypeError(f"The shape of {name} must be a tuple of integers, not {shape!r:.60}.") from None


def _dtypes(given: Mapping[str, Any]) -> dict[str, DType]:
    return {name: as_dtype(dtype) for name, dtype in given.items() if dtype is not None}


def _named(what: str, given: Bound, names: Sequence[str], optional: bool = False) -> dict[str, NDArray]:
    if not isinstance(given, Mapping):
        if len(given) != len(names):
            raise ValueError(f"{what} has {len(given)} arrays, but the graph takes {len(names)}.")
        given = dict(zip(names, given, strict=True))
    arrays = {name: given[name] for name in names if given.get(name) is not None}
    if not optional and (missing := [name for name in names if name not in arrays]):
        raise ValueError(f"{what} lacks {', '.join(missing)}.")
    for name, array in arrays.items():
        if not isinstance(array, NDArray):
            raise TypeError(f"{what} must hold NDArrays, but {name} is a {type(array).__name__}.")
    return arrays


def _only_output(symbol: Symbol, place: str) -> NodeEntry:
    require(len(symbol) == 1, f"{place} takes one output, but {symbol} has {len(symbol)}. Choose one by indexing.")
    return symbol.heads[0]


def create(called: str, args: Sequence[Any], kwargs: dict[str, Any], hint: str | None = None) -> Symbol:
    """A call of the operator `called`. Without a name, the node is numbered among those of its `hint`."""
    entry = find(called)
    listed, named, given = split_arguments(entry, Symbol, args, kwargs, "name", "attr")
    name, attrs = name_for(given.pop("name", None), (hint or called).lower()), in_scope(given.pop("attr", None))
    if "num_args" in entry.attributes and given.get("num_args") is None:
        given["num_args"] = len(listed) + len(named)
    attrs |= {key: as_text(value) for key, value in given.items() if value is not None or key in entry.attributes}
    entry.parse(given)
    node = SymbolNode(entry, name, with_marked_notes(attrs))
    if not node.input_names:
        return Symbol(connect(node, [_only_output(x, called) for x in (*listed, *named.values())]).outputs)
    unused = named.keys() - set(node.input_names)
    if len(unused) == 1 and len(free := [role for role in node.input_names[len(listed) :] if role not in named]) == 1:
        named[free[0]] = named.pop(unused.pop())  # By position, it stood where an input is left out.
    require(
        not unused, f"With these attributes, {called} takes {', '.join(node.input_names)}, not {', '.join(unused)}."
    )
    inputs = [*listed, *(named.get(role) for role in node.input_names[len(listed) :])]
    return Symbol(connect(node, [None if x is None else _only_output(x, called) for x in inputs]).outputs)


def load_json(json_str: str) -> Symbol:
    """The symbol that `tojson` wrote, in any version of MXNet."""
    return Symbol(from_json(json_str, "The text"))


def load(fname: str | os.PathLike[str]) -> Symbol:
    """The symbol in a `-symbol.json` file, of any version of MXNet.

    Old spellings load too: attributes under `param` or `attr`, names such as `Softmax` and `_Plus`, and `BatchNorm`
    without its moving statistics. `Pooling` under `param` without a `global_pool` key dates from before July 2016, and
    rounds its size up.

    Attributes are parsed and never evaluated. An unknown one is an error, but only a warning on an operator that has
    none, where MXNet lets it pass.
    """
    return Symbol(from_json(read_file(fname).content, str(fname)))
