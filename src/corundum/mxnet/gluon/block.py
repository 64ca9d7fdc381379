"""`SymbolBlock`: a graph that is called on arrays, under `autograd` too."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from corundum.mxnet import model
from corundum.mxnet.base import MXNetError, PathLike, require
from corundum.mxnet.context import Context
from corundum.mxnet.executor import Contexts, copy_into, one_context, store
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.runner import Runner
from corundum.mxnet.modes import entered, modes
from corundum.mxnet.ndarray import saving
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.functions import apply
from corundum.mxnet.symbol.functions import Group, var
from corundum.mxnet.symbol.symbol import Symbol, load
from corundum.tensor import Tensor


class Parameter:
    """A weight or an auxiliary state. Set its `grad_req` to "null" to freeze it."""

    def __init__(self, name: str, grad_req: str) -> None:
        self.name, self.grad_req = name, grad_req
        self._array: NDArray | None = None
        self._attached = "null"

    def data(self, ctx: Context | None = None) -> NDArray:
        if self._array is None:
            raise MXNetError(f"{self.name} has no values yet. Call load_parameters, or give imports a param_file.")
        return self._array if ctx is None else self._array.as_in_context(ctx)

    def set_data(self, data: NDArray) -> None:
        if self._array is None:
            with entered(recording=False):
                self._array, self._attached = data.tostype("default"), "null"
        else:
            copy_into({self.name: self._array}, {self.name: data})

    def _load_init(self, data: NDArray, ctx: Contexts = None) -> None:
        """MXNet's tutorials fill a block's parameters with this."""
        self.set_data(data)
        self.reset_ctx(ctx)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the values to another context."""
        context = one_context(ctx)
        if self._array is not None and self._array.context != context:
            with entered(recording=False):
                self._array, self._attached = self._array.copyto(context), "null"

    def grad(self) -> NDArray:
        require(self.grad_req != "null", f"{self.name} has no gradient, because its grad_req is 'null'.")
        return self._variable().grad  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data().shape

    def _variable(self) -> NDArray:
        """The array, with its gradient attached. That waits until here, as prediction has no use for the memory."""
        if self._attached != self.grad_req:
            with entered(recording=False):
                self.data().attach_grad(self.grad_req)
            self._attached = self.grad_req
        return self.data()


class ParameterDict(dict[str, Parameter]):
    def load(
        self, filename: PathLike, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """Read the parameters from a file, and keep them in `ctx`."""
        arguments, states = model.read_parameters(filename)
        found, context = arguments | states, one_context(ctx)
        missing, extra = [name for name in self if name not in found], [name for name in found if name not in self]
        require(allow_missing or not missing, f"{filename} lacks {', '.join(missing)}. Is an input not named as one?")
        require(ignore_extra or not extra, f"{filename} also holds {', '.join(extra)}. Pass ignore_extra=True.")
        for name in self.keys() & found.keys():
            self[name]._load_init(found[name], context)

    def save(self, filename: PathLike) -> None:
        saving.save(filename, {name: parameter.data() for name, parameter in self.items()})

    def reset_ctx(self, ctx: Contexts) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req`, of every parameter."""
        for parameter in self.values():
            setattr(parameter, name, value)


class SymbolBlock:
    """The graph `outputs` as a compiled function of its variables `inputs`. The others are its parameters.

    It shares those that `params` has with the block that they came from.
    """

    def __init__(
        self,
        outputs: Symbol | Sequence[Symbol],
        inputs: Symbol | Sequence[Symbol],
        params: Mapping[str, Parameter] | None = None,
    ) -> None:
        self._program = program = GraphFunction(Group(list(outputs)).heads)
        self._inputs = Group(list(inputs)).list_outputs()
        unknown = [name for name in self._inputs if name not in program.arguments]
        require(not unknown, f"The graph has no variable {', '.join(unknown)}.")
        requests = dict.fromkeys(program.arguments, "write") | dict.fromkeys(program.states, "null")
        self.params = ParameterDict(
            (name, (params or {}).get(name) or Parameter(name, request))
            for name, request in requests.items()
            if name not in self._inputs
        )
        self._runner: Runner | None = None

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
        block = cls(load(symbol_file), list(map(var, [input_names] if isinstance(input_names, str) else input_names)))
        if param_file is not None:
            block.load_parameters(param_file, ctx, allow_missing, ignore_extra)
        return block

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters, or those whose names match a regular expression."""
        return ParameterDict((name, each) for name, each in self.params.items() if re.match(select or "", name))

    def load_parameters(
        self, filename: PathLike, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        self.params.load(filename, ctx, allow_missing, ignore_extra)

    def save_parameters(self, filename: PathLike) -> None:
        self.params.save(filename)

    load_params, save_params = load_parameters, save_parameters  # Their older names.

    def reset_ctx(self, ctx: Contexts) -> None:
        self.params.reset_ctx(ctx)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write the graph and the parameters as a checkpoint with the prefix `path`."""
        arrays = {name: parameter.data() for name, parameter in self.params.items()}
        states = {name: arrays.pop(name) for name in self._program.states if name in arrays}
        model.save_checkpoint(path, epoch, Symbol(self._program.heads), arrays, states, remove_amp_cast)

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """The block is always compiled, with static memory and shapes, so there is nothing to switch."""

    def forward(self, *inputs: Any) -> Any:
        """The output for an array for each input, or a list if there are several. Symbols give symbols."""
        require(
            len(inputs) == len(self._inputs), f"The block takes {', '.join(self._inputs)}, not {len(inputs)} inputs."
        )
        given = dict(zip(self._inputs, inputs, strict=True))
        if all(isinstance(x, Symbol) for x in inputs):
            outputs: list[Any] = list(Symbol(self._program.heads)(**given))
        elif all(isinstance(x, NDArray) for x in inputs):
            outputs = self._run(given)
        else:
            raise TypeError("A block takes NDArrays. Convert other data with mx.nd.array.")
        return outputs[0] if len(outputs) == 1 else outputs

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def _run(self, given: dict[str, NDArray]) -> list[NDArray]:
        held = {name: each.data() for name, each in self.params.items()}
        if self._runner is None or any(self._runner.arrays[name] is not array for name, array in held.items()):
            self._runner = Runner(self._program, held)
        runner = self._runner
        if modes.recording:
            given |= {name: each._variable() for name, each in self.params.items() if each.grad_req != "null"}

        def run(*tensors: Tensor) -> list[Tensor]:
            outputs, states = runner.run(dict(zip(given, tensors, strict=True)), modes.training)
            if modes.recording:
                store({name: given[name] if name in given else self.params[name].data() for name in states}, states)
            return outputs

        return apply(run, list(given.values()))
