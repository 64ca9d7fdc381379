"""Blocks that can be graphs: `HybridBlock`, which makes its own, and `SymbolBlock`, which is given one."""

import os
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Self

import numpy as np

from corundum.mxnet import model, ndarray, symbol
from corundum.mxnet.base import MXNetError, PathLike, require
from corundum.mxnet.context import Context
from corundum.mxnet.executor import Contexts, store
from corundum.mxnet.gluon.base import Block
from corundum.mxnet.gluon.parameter import Parameter, ParameterDict
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.runner import Runner
from corundum.mxnet.idioms import as_list, leaves, map_leaves
from corundum.mxnet.modes import modes
from corundum.mxnet.ndarray import NDArray
from corundum.mxnet.ndarray.functions import apply
from corundum.mxnet.symbol import Symbol
from corundum.tensor import Tensor
from corundum.wording import some_of

_FIRST_VALUES = {("_gamma", "_var"): "ones", ("_bias", "_beta", "_mean"): "zeros"}
"""By the end of a variable's name. MXNet draws these like weights, so that a variance may start below zero."""


def _arrays_in(args: Any) -> list[NDArray]:
    return [x for x in leaves(args) if isinstance(x, NDArray)]


class _Graph:
    """`outputs`, symbols in nested lists, as a compiled function of the variables `inputs` and of parameters."""

    def __init__(self, outputs: Any, inputs: Sequence[str], parameters: Mapping[str, Parameter]) -> None:
        if others := [x for x in leaves(outputs) if not isinstance(x, Symbol | None)]:
            raise TypeError(f"A hybridized block must return what F's operators give, not {type(others[0]).__name__}.")
        heads = [head for x in leaves(outputs) if x is not None for head in x.heads]
        self.program, self.inputs, places = GraphFunction(heads), inputs, count()
        self._places = map_leaves(
            lambda x: None if x is None else next(places) if len(x) == 1 else [next(places) for _ in x], outputs
        )
        variables = [name for name in self.program.arguments + self.program.states if name not in inputs]
        unknown = [name for name in variables if name not in parameters]
        require(not unknown, f"{some_of(unknown)} must be an input, or a parameter of the block or of its children.")
        self.parameters = {name: parameters[name] for name in variables}
        self._runners: dict[Context, Runner] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}

    def arranged(self, outputs: Sequence[Any]) -> Any:
        return map_leaves(lambda place: None if place is None else outputs[place], self._places)

    def infer_shapes(self, arrays: Sequence[NDArray]) -> None:
        found = self.program.infer({name: x._spec for name, x in zip(self.inputs, arrays, strict=True)})
        for name, parameter in self.parameters.items():
            if found.shapes[name]:
                parameter.shape = found.shapes[name]
            if parameter._dtype is None and not parameter._arrays:
                parameter.cast(found.dtypes[name].type)

    def __call__(self, arrays: Sequence[NDArray]) -> Any:
        context, given = arrays[0].context, dict(zip(self.inputs, arrays, strict=True))
        held = {name: each._array(context) for name, each in self.parameters.items()}
        if context not in self._runners or any(self._runners[context].arrays[k] is not x for k, x in held.items()):
            self._runners[context] = Runner(self.program, held)
        runner = self._runners[context]
        if modes.recording:
            given |= {name: each.data(context) for name, each in self.parameters.items() if each.grad_req != "null"}

        def run(*tensors: Tensor) -> list[Tensor]:
            outputs, states = runner.run(dict(zip(given, tensors, strict=True)), modes.training)
            if modes.recording:
                store(held | given, states)
            return outputs

        return self.arranged(apply(run, list(given.values())))


class HybridBlock(Block):
    """A block that defines `hybrid_forward(F, x, ..., **its parameters)`, for `F` that is `mx.nd` or `mx.sym`.

    It runs eagerly on arrays, and after `hybridize` as one compiled graph. Given symbols, it gives symbols.

    The options of `hybridize` have no effect. Only an eager block has second derivatives. A recorded, hybridized block
    moves its moving statistics in the forward pass.
    """

    _active = False

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._graphs: dict[str, _Graph] = {}
        """For each arrangement of the arguments, in the order in which they were first met."""

    def hybrid_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no hybrid_forward method.")

    def register_child(self, block: Block, name: str | None = None) -> None:
        if isinstance(block, Block) and not isinstance(block, HybridBlock):
            raise ValueError(
                f"The parts of a HybridBlock must be HybridBlocks, and {type(block).__name__} is not. In place of a "
                "Sequential, use a HybridSequential."
            )
        super().register_child(block, name)
        self._graphs.clear()

    def hybridize(self, active: bool = True, **options: Any) -> None:
        self._active = active
        self._graphs.clear()
        super().hybridize(active, **options)

    def cast(self, dtype: Any) -> None:
        self._graphs.clear()
        super().cast(dtype)

    def _traced(self, args: Sequence[Any]) -> _Graph:
        total = len(_arrays_in(args))
        names = ["data"] if total == 1 else [f"data{position}" for position in range(total)]
        variables = map(symbol.var, names)
        inputs = map_leaves(lambda x: next(variables) if isinstance(x, NDArray) else x, args)
        return _Graph(self._composed(inputs), names, self.collect_params())

    def _graph(self, args: Sequence[Any]) -> _Graph:
        key = repr(map_leaves(lambda x: ... if isinstance(x, NDArray) else x, args))
        if key not in self._graphs:
            self._graphs[key] = self._traced(args)
        return self._graphs[key]

    def _composed(self, args: Sequence[Any]) -> Any:
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **{name: each.var() for name, each in self._reg_params.items()})

    def infer_shape(self, *args: Any) -> None:
        """Complete the parameters' shapes from those of these inputs."""
        self._traced(args).infer_shapes(_arrays_in(args))

    def _complete(self, parameters: Mapping[str, Parameter], args: Sequence[Any]) -> None:
        if waiting := [each for each in parameters.values() if each._deferred]:
            self.infer_shape(*args)
            for each in waiting:
                each._finish_deferred_init()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arrays, symbolic = _arrays_in(args), any(isinstance(x, Symbol) for x in leaves(args))
        if bool(arrays) == symbolic or kwargs:
            raise TypeError("A block takes NDArrays or else symbols, by position. Convert other data with mx.nd.array.")
        if symbolic:
            return self._composed(args)
        with arrays[0].context as context:
            if self._active:
                graph = self._graph(args)
                self._complete(graph.parameters, args)
                return graph(arrays)
            self._complete(self._reg_params, args)
            values = Parameter.data if modes.recording else Parameter._array
            return self.hybrid_forward(ndarray, *args, **{k: values(x, context) for k, x in self._reg_params.items()})

    def _exported(self) -> _Graph:
        if not self._graphs:
            raise MXNetError("The block has no graph to export yet. Call hybridize(), and then run it once.")
        return next(iter(self._graphs.values()))

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write the graph and the parameters as a checkpoint with the prefix `path`, which `mx.load` reads."""
        graph = self._exported()
        arrays = {name: each._reduce() for name, each in graph.parameters.items()}
        states = {name: arrays.pop(name) for name in graph.program.states if name in arrays}
        model.save_checkpoint(path, epoch, Symbol(graph.program.heads), arrays, states, remove_amp_cast)


class SymbolBlock(HybridBlock):
    """The graph `outputs` as a compiled function of its variables `inputs`. The others are its parameters.

    It shares those that `params` has with the block that they came from.

    `initialize` starts its biases and batch norms as it does a layer's, where MXNet draws them like weights.
    """

    _active = True

    def __init__(
        self,
        outputs: Symbol | Sequence[Symbol],
        inputs: Symbol | Sequence[Symbol],
        params: Mapping[str, Parameter] | None = None,
    ) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        whole, names = symbol.Group(leaves(outputs)), symbol.Group(leaves(inputs)).list_outputs()
        arguments, states = whole.list_arguments(), whole.list_auxiliary_states()
        unknown = [name for name in names if name not in arguments]
        require(not unknown, f"The graph has no variable {', '.join(unknown)}.")
        for name, request in (dict.fromkeys(arguments, "write") | dict.fromkeys(states, "null")).items():
            if name not in names:
                init = next((init for ends, init in _FIRST_VALUES.items() if name.endswith(ends)), None)
                self.params.get(name, grad_req=request, dtype=None, init=init, allow_deferred_init=True)
        self._given = _Graph(outputs if len(as_list(outputs)) > 1 else as_list(outputs)[0], names, self.params)
        common = os.path.commonprefix(list(self.params))  # noqa: RUF071 - they are names, not paths.
        self._reg_params = {name.removeprefix(common): each for name, each in self.params.items()}

    @classmethod
    def imports(
        cls,
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> Self:
        """The model that `export` or `save_checkpoint` wrote."""
        block = cls(symbol.load(symbol_file), list(map(symbol.var, as_list(input_names))))
        if param_file is not None:
            block.params.load(param_file, ctx, allow_missing, ignore_extra)
        return block

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """The block is always compiled, so there is nothing to switch."""

    def cast(self, dtype: Any) -> None:
        """As in a `BatchNorm` layer, the parameters of batch norms become no narrower than float32."""
        norms = (node for node in self._given.program.nodes if node.kind == "BatchNorm")
        wide = {entry.key for node in norms for entry in node.inputs[1:]}
        for name, each in self.params.items():
            each.cast(at_least_float32(dtype) if name in wide else dtype)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the parameters under their names in the graph."""
        self.params.save(filename)

    def _exported(self) -> _Graph:
        return self._given

    def _traced(self, args: Sequence[Any]) -> _Graph:
        names, given = self._given.inputs, len(leaves(args))
        require(given == len(names), f"The block takes {', '.join(names)}, not {given} inputs.")
        return self._given

    def _composed(self, args: Sequence[Any]) -> Any:
        graph = self._traced(args)
        return graph.arranged(list(Symbol(graph.program.heads)(**dict(zip(graph.inputs, leaves(args), strict=True)))))


def at_least_float32(dtype: Any) -> Any:
    return "float32" if np.dtype(dtype).itemsize < 4 else dtype
