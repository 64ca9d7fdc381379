"""Running a PyTorch model once on fake arguments of symbolic lengths, to get one variant of it."""

import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv

from corundum.pytorch.aliasing import GraphBuilder
from corundum.pytorch.custom_functions import recording_custom_functions
from corundum.pytorch.errors import RecordingError, UnsupportedModelError
from corundum.pytorch.graph import INPUT, Graph, Ref, map_leaves
from corundum.pytorch.module import ATTRIBUTE
from corundum.pytorch.python_calls import PythonCalls, lenient_arguments, plain_seeming_sizes
from corundum.pytorch.python_state import PythonState
from corundum.pytorch.recorder import Recorder
from corundum.pytorch.shapes import ShapeInference, fake, strides_in
from corundum.pytorch.signature import Signature
from corundum.pytorch.sizes import SYMBOLIC, hint
from corundum.pytorch.source import model_line
from corundum.pytorch.structure import Structure, describe, rebuild
from corundum.pytorch.tree import ModelTree
from corundum.pytorch.variants import Shapes, Situation, Variant

_LARGEST_CONSTANT = 1 << 20


class _Outcome(NamedTuple):
    """Of one call. `written` has the new values of inputs, by their positions."""

    structure: Structure
    leaves: list[Any]
    written: dict[int, Ref]


@contextmanager
def _as_if_exporting() -> Iterator[None]:
    """Libraries then take the paths that read no values."""
    flags = torch.compiler._is_compiling_flag, torch.compiler._is_exporting_flag
    torch.compiler._is_compiling_flag = torch.compiler._is_exporting_flag = True
    try:
        # Lengths of one are symbolic too, and PyTorch's own rules do not ask whether a length is one.
        oblivious = symbolic_config.patch(backed_size_oblivious=True)
        with oblivious, torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.compiler._is_compiling_flag, torch.compiler._is_exporting_flag = flags


def capture(
    model: torch.nn.Module, signature: Signature, situation: Situation, shapes: Shapes, fixed: Sequence[set[int]]
) -> Variant:
    """The `fixed` axes of each tensor have plain lengths. The model is left as it was."""
    tree, name = ModelTree(model), type(model).__name__
    try:
        with _as_if_exporting(), tree.in_modes(situation.training):
            state = PythonState(model)
            variant = _Recording(tree, signature, situation, shapes, fixed).variant()
            if state.changes() or state.has_drawn():
                state.restore()
                # In plain sizes, as what one call teaches PyTorch about symbols may change the nodes of the next.
                plain = [set(range(len(shape))) for shape in shapes]
                _require_stateless(model, _Recording(tree, signature, situation, shapes, plain))
            return variant
    except (RecordingError, GuardOnDataDependentSymNode) as error:
        line = model_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        problem = (
            str(error) if isinstance(error, RecordingError) else "item: its Python code needs the value of a tensor"
        )
        mode = " in training mode" * ("1" in situation.training)
        raise UnsupportedModelError(
            f"{name} cannot be imported{mode}. {problem}.{f' At {line}' * bool(line)}\n"
            'torch.compile(model, backend="corundum") leaves such a step to PyTorch.'
        ) from None


class _Recording:
    """Calls of the model, in one graph. Its inputs are the arguments, the model's tensors, and then other arguments."""

    def __init__(
        self, tree: ModelTree, signature: Signature, situation: Situation, shapes: Shapes, fixed: Sequence[set[int]]
    ) -> None:
        self._tree, self._signature, self._situation = tree, signature, situation
        self._sizes = ShapeEnv(duck_shape=False, specialize_zero_one=False)
        mode = FakeTensorMode(shape_env=self._sizes)
        self._names = list(_names_of_leaves(situation.arguments, ""))
        self.arguments = [
            _symbolic_tensor(mode, name, shape, axes, getattr(torch, dtype))
            for name, shape, axes, (dtype, _) in zip(self._names, shapes, fixed, situation.inputs, strict=True)
        ]
        self._others = [fake(mode, x.shape, x.stride(), x.dtype) for x in self.arguments]
        self._recorder = Recorder(
            ShapeInference(mode), lambda: model_line(traceback.walk_stack(sys._getframe())), reads_values=True
        )
        self._builder, self._count = self._recorder.builder, len(self.arguments) + len(tree.tensors)
        self._inputs = self._builder.argument([*self.arguments, *tree.tensors, *self._others])

    def variant(self) -> Variant:
        structure, leaves, written = self.call(self.arguments)
        graph, conditions = (
            self._builder.graph([leaves, list(written.values())]),
            _conditions(self._sizes, self._names, self.arguments),
        )
        return Variant(self._situation, *conditions, graph, structure, list(written))

    def call(self, arguments: list[torch.Tensor]) -> _Outcome:
        builder, named = self._builder, rebuild(self._situation.arguments, iter(arguments))
        result = _run(self._tree, self._recorder, *self._signature.call(named))
        builder.source, builder.taped = "", False
        _write_rebound(self._tree, builder)
        leaves: list[Any] = []
        try:
            structure = describe(result, leaves, lambda x: isinstance(x, (torch.Tensor, *SYMBOLIC)))
        except TypeError as error:
            raise RecordingError("Its result", str(error)) from None
        refs = builder.argument(leaves)
        _inline_constants(builder, len(self._inputs))
        bases = builder.written_inputs().items()
        return _Outcome(structure, refs, {i % self._count: x.ref for i, x in bases if x.ref != self._inputs[i]})

    def repeats(self, first: _Outcome) -> bool:
        """Whether one more call computes from its own arguments what the first did. It is found by value numbering."""
        self._builder.forget_writes()
        second = self.call(self._others)
        read = self._builder.inputs_behind([second.leaves, *second.written.values()])
        known, numbers = dict[str, int](), list[Ref]()

        def numbered(leaf: Any) -> Any:
            return numbers[leaf.node] if type(leaf) is Ref else None if isinstance(leaf, Graph) else leaf

        for node in self._builder.nodes:
            key = node.args[0] % self._count if node.operator == INPUT else node.mapped(numbered)._replace(source="")
            numbers.append(Ref(known.setdefault(repr(key), len(known))))
        one, other = (map_leaves(numbered, [x.structure, x.leaves, sorted(x.written.items())]) for x in (first, second))
        return repr(one) == repr(other) and set(map(id, self.arguments)).isdisjoint(map(id, read))


def _write_rebound(tree: ModelTree, builder: GraphBuilder) -> None:
    """Make a write of each assignment, except to an attribute that is a mere record, or a cache made from sizes."""
    for old, new, role, table, name in tree.rebound():
        ref = builder.argument(new)
        if role == ATTRIBUTE and not (tuple(map(hint, new.shape)) == old.shape and builder.inputs_behind(ref)):
            continue
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise RecordingError(f"An assignment to {name}", "it gives a buffer another shape or dtype")
        builder.write(old, ref)
        table[name] = old


def _require_stateless(model: torch.nn.Module, recording: _Recording) -> None:
    """A graph repeats the first call. What that leaves in Python must make no difference to the next."""
    before, first = PythonState(model), recording.call(recording.arguments)
    changed, between = [change.path for change in before.changes()], PythonState(model)
    try:
        agrees = recording.repeats(first)
    except Exception:
        agrees = False
    # A draw or a count may decide a branch that two calls happen to share. In evaluation, draws are mostly ignored.
    if between.has_drawn() and (not agrees or any(module.training for module in model.modules())):
        raise RecordingError("random", "it draws from Python's or NumPy's generator, and a graph would repeat one draw")
    counters = [path for path, old, new in between.changes() if {type(old), type(new)} <= {int, float}]
    if counters or not agrees:
        raise RecordingError(
            ", ".join(list(dict.fromkeys(counters or changed))[:3]),
            "it carries this from call to call in Python. Make it an argument, or a buffer of a fixed shape",
        )


def _conditions(sizes: ShapeEnv, names: Sequence[str], tensors: Sequence[Any]) -> tuple[Graph, list[str]]:
    """All that the run assumed of the lengths, as a graph and in words."""
    builder, outcomes, meanings, spelled = GraphBuilder(), list[Any](), list[str](), {}
    for name, tensor in zip(names, tensors, strict=True):
        ref = builder.argument(tensor)
        for axis, length in enumerate(tensor.shape):
            if isinstance(length, SYMBOLIC):
                spelled[str(length.node._expr)] = f"{name}.shape[{axis}]"
            else:
                outcomes.append(builder.emit("eq", builder.emit("size", ref, axis), length))
                meanings.append(f"{name}.shape[{axis}] == {length}")
    for expression in dict.fromkeys(guard.expr for guard in sizes.guards):
        outcomes.append(builder.sizes.argument(expression))
        meanings.append(_in_words(expression, spelled))
    return builder.graph(outcomes), meanings


def _run(tree: ModelTree, recorder: Recorder, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    calls = PythonCalls(recorder, tree.tensors)
    # The first holds a lock, so that threads patch PyTorch in turn.
    with recording_custom_functions(recorder), lenient_arguments(), plain_seeming_sizes(), recorder.recording(), calls:
        return tree.modules[0](*args, **kwargs)


def _symbolic_tensor(
    mode: FakeTensorMode, name: str, shape: Sequence[int], fixed: set[int], dtype: torch.dtype
) -> torch.Tensor:
    sizes: Any = mode.shape_env
    lengths: list[Any] = list(shape)
    for axis, length in enumerate(shape):
        if axis in fixed:
            continue
        source = ConstantSource(f"{name}.shape[{axis}]")
        symbol = sizes.create_symbol(length, source, DimDynamic.DYNAMIC, do_not_specialize_zero_one=True)
        lengths[axis] = sizes.create_symintnode(symbol, hint=length, source=source)
    return fake(mode, lengths, strides_in(range(len(shape)), lengths), dtype)


def _names_of_leaves(structure: Any, path: str) -> Iterator[str]:
    if structure[0] == "leaf":
        yield path
    elif structure[0] != "constant":
        _, _, keys, parts = structure
        for key, part in zip(keys or range(len(parts)), parts, strict=True):
            yield from _names_of_leaves(part, f"{path}[{key!r}]" if path else str(key))


def _in_words(expression: Any, names: dict[str, str]) -> str:
    signs = {"Equality": "==", "Unequality": "!="}
    sign = signs.get(type(expression).__name__)
    text = f"{expression.lhs} {sign} {expression.rhs}" if sign else str(expression)
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


def _inline_constants(builder: GraphBuilder, count: int) -> None:
    """Inputs after the first `count` are tensors that no module holds, such as globals."""
    for position, node in enumerate(builder.nodes):
        if node.operator == INPUT and node.args[0] >= count:
            tensor = builder.inputs[node.args[0]]
            changes = builder.alias_of(tensor).base.writes or tensor.requires_grad or hasattr(tensor, "fake_mode")
            if changes or tensor.numel() > _LARGEST_CONSTANT:
                raise RecordingError(
                    f"A tensor of the shape {list(tensor.shape)}", "it must be a parameter or a buffer of the model"
                )
            args = [tensor.reshape(-1).tolist(), tensor.shape, tensor.dtype, tensor.device]
            builder.nodes[position] = builder.node("constant", args, {})
