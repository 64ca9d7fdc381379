"""`Module`, whose steps are blueprints."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from corundum.compiler.blueprint import Blueprint
from corundum.ir.spec import Shape
from corundum.mxnet import model
from corundum.mxnet import optimizer as optimizers
from corundum.mxnet.base import MXNetError, PathLike, require
from corundum.mxnet.executor import (
    Arrays,
    Contexts,
    Requests,
    copy_into,
    one_context,
    requests_for,
    store,
    tensors_of,
    zeros_of,
)
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.runner import ForwardPass, Runner
from corundum.mxnet.initializer import InitDesc
from corundum.mxnet.io import DataDesc
from corundum.mxnet.kvstore import KVStore
from corundum.mxnet.kvstore import create as create_store
from corundum.mxnet.module.inputs import Inputs, described
from corundum.mxnet.module.loops import DEFAULT_INITIALIZER, DEFAULT_SETTINGS, BaseModule
from corundum.mxnet.module.optimizer_states import load_states, save_states
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.symbol.symbol import Symbol
from corundum.tensor import Tensor

Names = Sequence[str] | None
Shapes = Iterable[DataDesc | tuple[str, Shape]]


class Module(BaseModule):
    """A symbol whose arguments are data, labels or parameters. Those in `fixed_param_names` are not trained.

    Call `bind`, then `init_params` or `set_params`, and to train `init_optimizer`. `fit` does all three.
    `work_load_list` has nothing to divide, as all of `context` is one device.

    Prediction needs no labels, and takes any shape that the weights fit. `forward_backward` is one compiled program.
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Names = ("data",),
        label_names: Names = ("softmax_label",),
        logger: Any = logging,
        context: Contexts = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Names = None,
    ) -> None:
        super().__init__(logger)
        self.symbol, self._program, self._context = symbol, GraphFunction(symbol.heads), one_context(context)
        self.data_names, self.label_names = list(data_names or ()), list(label_names or ())
        self.output_names, self._fixed = symbol.list_outputs(), set(fixed_param_names or ())
        arguments = self._program.arguments
        if unknown := [name for name in (*self.data_names, *self._fixed) if name not in arguments]:
            inputs = ", ".join(name for name in arguments if name not in self._program.weights)
            raise ValueError(f"The symbol has no argument {', '.join(unknown)}. Its inputs are {inputs}.")
        self._undeclared = [name for name in self._program.labels if name not in self.data_names + self.label_names]
        self._blanks = [name for name in self.label_names if name in arguments] + self._undeclared
        self._param_names = [name for name in arguments if name not in self.data_names + self._blanks]
        self._arrays: dict[str, NDArray] = {}
        self._latest: ForwardPass | None = None
        self._states_file: str | None = None

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        """The module of a checkpoint, which has yet to be bound. `kwargs` go to the constructor."""
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        module._arrays, module.params_initialized = arguments | states, True
        module._states_file = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    def _require(self, *, parameters: bool = False, optimizer: bool = False) -> None:
        require(self.binded, "The module is not bound yet. Call bind first.")
        require(self.params_initialized or not parameters, "Call init_params or set_params first.")
        require(self.optimizer_initialized or not optimizer, "Call init_optimizer first.")

    # Shapes

    def bind(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: "Module | None" = None,
        grad_req: Requests = "write",
    ) -> None:
        """Make the parameters that inputs of these shapes call for, or use those of `shared_module`."""
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        require(for_training or not inputs_need_grad, "inputs_need_grad needs for_training.")
        inputs, names = self._inputs_of(data_shapes, label_shapes), self._param_names + self._program.states
        found = inputs.inference(inputs.data + inputs.labels)
        found.require_known(names)
        arrays = {name: zeros_of(found.spec(name), self._context) for name in names}
        if shared_module is not None:
            shared_module._require(parameters=True)
            self._arrays, self.params_initialized = shared_module._arrays, True
        if self.params_initialized:
            self._require_all(self._arrays)
            copy_into(arrays, self._arrays)
        self._arrays = arrays if shared_module is None else {name: self._arrays[name] for name in names}
        trained = [name for name in self._param_names if name not in self._fixed] + self.data_names * inputs_need_grad
        requests = requests_for(self._program.arguments, grad_req) if for_training else {}
        self._requests = {name: requests[name] for name in trained if name in requests}
        self._gradients: dict[str, Tensor] = {}
        self._inputs, self._runner, self._latest = inputs, Runner(self._program, self._arrays), None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _inputs_of(self, data_shapes: Shapes, label_shapes: Shapes | None) -> Inputs:
        data, labels = described(data_shapes), described(label_shapes)
        if sorted(names := [each.name for each in data]) != sorted(self.data_names):
            raise ValueError(f"The shapes are of {names}, but the module's data_names are {self.data_names}.")
        return Inputs(self._program, data, labels, self._blanks, self._context.device)

    def reshape(self, data_shapes: Shapes, label_shapes: Shapes | None = None) -> None:
        """Take other input shapes. `forward` does that by itself."""
        self._require()
        self._inputs = self._inputs_of(data_shapes, label_shapes)

    @property
    def data_shapes(self) -> list[DataDesc]:
        self._require()
        return self._inputs.data

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require()
        return self._label_shapes

    @property
    def _label_shapes(self) -> list[DataDesc] | None:
        """MXNet's tutorial on prediction passes this to `bind`, so many scripts do."""
        return (self._inputs.labels or None) if self.binded else None

    @property
    def output_shapes(self) -> list[tuple[str, Shape]]:
        found = self._inputs.inference(self.data_shapes + self._inputs.labels)
        return [(head.name, found.shapes[head.key]) for head in self._program.heads]

    # Parameters

    def _require_all(self, given: Arrays) -> None:
        missing = [name for name in self._param_names + self._program.states if name not in given]
        require(not missing, f"The parameters lack {', '.join(missing)}. To initialise them, pass allow_missing=True.")

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Arrays | None = None,
        aux_params: Arrays | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Copy the parameters that are given. `initializer` makes those of a kind that is not, or that are missing."""
        if self.params_initialized and not force_init:
            warnings.warn("The parameters are initialised already. Pass force_init=True to do it again.", stacklevel=2)
            return
        self._require()
        given = {**(arg_params or {}), **(aux_params or {})}
        if not allow_missing:
            kinds = (arg_params, self._param_names), (aux_params, self._program.states)
            drawn = [name for arrays, names in kinds if arrays is None and initializer is not None for name in names]
            self._require_all(given | {name: self._arrays[name] for name in drawn})
        copy_into(self._arrays, given)
        missing, attrs = sorted(self._arrays.keys() - given.keys()), self.symbol.attr_dict()
        if initializer is not None:
            for name in missing:
                initializer(InitDesc(name, attrs.get(name)), self._arrays[name])
        elif missing and not self.params_initialized:
            warnings.warn(f"{', '.join(missing)} were neither given nor initialised, and are zeros.", stacklevel=3)
        self.params_initialized = True
        self._lay_out()

    def _lay_out(self) -> None:
        if self.optimizer_initialized:
            store(self._arrays, {name: self._program.laid_out(name, x.tensor) for name, x in self._arrays.items()})

    def set_params(
        self,
        arg_params: Arrays,
        aux_params: Arrays | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy parameters in. Those that the graph has no use for are passed over, with or without `allow_extra`."""
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Copies of the arguments that are parameters, and of the auxiliary states."""
        require(self.params_initialized, "Call init_params or set_params first.")
        arguments, states = (
            {name: self._arrays[name].copy() for name in names if name in self._arrays}
            for names in (self._param_names, self._program.states)
        )
        return arguments, states

    # MXNet's private names, which its own examples read, and so scripts do.
    _symbol = property(lambda self: self.symbol)
    _arg_params = property(lambda self: self.get_params()[0])
    _aux_params = property(lambda self: self.get_params()[1])

    def save_params(self, fname: PathLike) -> None:
        model.write_parameters(fname, *self.get_params())

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*model.read_parameters(fname))

    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params(), remove_amp_cast)
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    # The optimizer

    def init_optimizer(
        self,
        kvstore: str | KVStore | None = "local",
        optimizer: Any = "sgd",
        optimizer_params: Mapping[str, Any] | Iterable[tuple[str, Any]] = DEFAULT_SETTINGS,
        force_init: bool = False,
    ) -> None:
        """Take an optimizer, or make one from its name. That one's `rescale_grad` is by default 1 / batch size."""
        self._require(parameters=True)
        if not isinstance(kvstore, KVStore | None):
            create_store(kvstore)
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        names, first = dict(enumerate(self._param_names)), self._inputs.data[0]
        if isinstance(optimizer, str):
            batch = first.shape[max(DataDesc.get_batch_axis(first.layout), 0)]
            settings = {"rescale_grad": 1 / batch, **dict(optimizer_params)}
            optimizer = optimizers.create(optimizer, sym=self.symbol, param_idx2name=names, **settings)
        elif not optimizer.idx2name:
            optimizer.idx2name = names
        self._optimizer, self._updater = optimizer, optimizers.get_updater(optimizer)
        self.optimizer_initialized = True
        self._lay_out()
        if self._states_file is not None:
            self.load_optimizer_states(self._states_file)
            self._states_file = None

    def save_optimizer_states(self, fname: PathLike) -> None:
        """Write the optimizer's moments and counts. They are in corundum's own format, as MXNet's is a pickle."""
        self._require(optimizer=True)
        save_states(fname, self._updater, self._param_names)

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._require(optimizer=True)
        load_states(fname, self._updater, {name: self._arrays[name] for name in self._param_names})

    # Steps

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run on any object with a list `data`, and perhaps a list `label`. The mode is by default that of `bind`."""
        self._require(parameters=True)
        training, self._latest = self.for_training if is_train is None else bool(is_train), None
        self._given, self._training = self._inputs.tensors(data_batch), training
        self._latest = self._runner.forward(self._given, training, self._requests if training else ())

    def _finished(self) -> ForwardPass:
        if self._latest is None:
            raise MXNetError("Call forward first.")
        return self._latest

    def _require_labels(self) -> None:
        require(self.for_training, "The module was bound with for_training=False, so it has no gradients.")
        unbound = sorted(set(self._blanks) - {each.name for each in self._inputs.labels})
        require(not unbound, f"Training needs {', '.join(unbound)} in label_names, and in the label shapes of bind.")

    def backward(self, out_grads: NDArray | Sequence[NDArray] | None = None) -> None:
        """Find the gradients of the latest `forward`. An output that is a loss needs no entry in `out_grads`."""
        latest = self._finished()
        self._require_labels()
        if not latest.leaves:  # Prediction keeps no activations.
            latest = self._runner.forward(self._given, self._training, self._requests)
        self._keep(latest, self._runner.backward(latest, tensors_of(out_grads)))

    def forward_backward(self, data_batch: Any) -> None:
        """`forward` in training and `backward`, as one blueprint."""
        if (type(self).forward, type(self).backward) != (Module.forward, Module.backward):
            return super().forward_backward(data_batch)
        self._require(parameters=True)
        self._require_labels()
        self._given, self._training, self._latest = self._inputs.tensors(data_batch), True, None
        return self._keep(*self._runner.step(self._given, frozenset(self._requests)))

    def _keep(self, latest: ForwardPass, gradients: Mapping[str, Tensor]) -> None:
        self._latest = latest
        store(self._arrays, latest.states)
        for name, gradient in gradients.items():
            adds = self._requests[name] == "add" and name in self._gradients
            self._gradients[name] = self._gradients[name] + gradient if adds else gradient

    def update(self) -> None:
        """Take the optimizer's step. Gradients that `grad_req="add"` has summed begin again from zero."""
        self._require(parameters=True, optimizer=True)
        if self._latest is not None:  # The tape holds the old weights, which could then not be overwritten.
            self._latest = ForwardPass([out.detach() for out in self._latest.outputs], {}, {})
        trained = {index: name for index, name in enumerate(self._param_names) if name in self._gradients}
        require(trained or not self._requests.keys() & self._arrays.keys(), "Call backward before each update.")
        gradients = [NDArray(self._gradients.pop(name), self._context) for name in trained.values()]
        self._updater(list(trained), gradients, [self._arrays[name] for name in trained.values()])

    def _results(self, tensors: Iterable[Tensor], merged: bool) -> list[Any]:
        arrays = [NDArray(x.detach(), self._context) for x in tensors]
        return arrays if merged else [[array] for array in arrays]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the latest `forward`. Without `merge_multi_context`, each is in a list of its own."""
        return self._results(self._finished().outputs, merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data in the latest `backward`."""
        require(self.inputs_need_grad, "Bind the module with inputs_need_grad=True.")
        require(self._gradients.keys() >= set(self.data_names), "Call backward first.")
        return self._results((self._gradients[name] for name in self.data_names), merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Sequence[NDArray] | None) -> None:
        names = [each.name for each in self._inputs.labels] or self.label_names
        outputs = dict(zip(self.output_names, self.get_outputs(), strict=True))
        eval_metric.update_dict(dict(zip(names, labels or (), strict=False)), outputs)

    def blueprint(self) -> Blueprint:
        """The blueprint of the latest `forward` or `forward_backward`, for its `explain()` and `profile()`."""
        self._finished()
        return self._runner.blueprint()
