"""A symbol that is bound to arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

from corundum import ops
from corundum.compiler.blueprint import Blueprint
from corundum.ir.spec import Shape, Spec
from corundum.mxnet.base import MXNetError, require
from corundum.mxnet.context import Context, current_context
from corundum.mxnet.graph.inference import Inference
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.runner import ForwardPass, Runner
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.gradients import require_request
from corundum.tensor import Tensor

__all__ = ["Executor"]

Arrays = Mapping[str, NDArray]
Contexts = Context | Sequence[Context] | None
Requests = str | Sequence[str] | Mapping[str, str]


def one_context(contexts: Contexts) -> Context:
    """The context to run in, where MXNet takes a list. All CPU contexts are one device, with all the cores."""
    listed = [contexts or current_context()] if isinstance(contexts, Context | None) else list(contexts)
    require(len({each.device for each in listed}) == 1, f"A model runs on one device, not on {listed}.")
    return listed[0]


def zeros_of(spec: Spec, context: Context) -> NDArray:
    return NDArray(ops.zeros(spec.shape, dtype=spec.dtype, device=context.device), context)


def requests_for(names: Sequence[str], grad_req: Requests) -> dict[str, str]:
    """What is to become of each gradient that is wanted: "write" or "add"."""
    if isinstance(grad_req, str):
        grad_req = dict.fromkeys(names, grad_req)
    elif not isinstance(grad_req, Mapping):
        require(len(grad_req) == len(names), f"grad_req has {len(grad_req)} entries for {len(names)} arguments.")
        grad_req = dict(zip(names, grad_req, strict=True))
    for request in grad_req.values():
        require_request(request)
    return {name: grad_req[name] for name in names if grad_req.get(name, "null") != "null"}


def tensors_of(out_grads: NDArray | Sequence[NDArray] | None) -> list[Tensor]:
    arrays = [] if out_grads is None else [out_grads] if isinstance(out_grads, NDArray) else out_grads
    if not all(isinstance(array, NDArray) for array in arrays):
        raise TypeError("out_grads is an NDArray, or a list with one for each output.")
    return [array.tensor.detach() for array in arrays]


def store(arrays: Arrays, values: Mapping[str, Tensor], requests: Mapping[str, str] | None = None) -> None:
    """Write each value to its array, or add it where that is the request."""
    for name, value in values.items():
        array = arrays[name]
        array.write(array.tensor + value if requests and requests[name] == "add" else value)


def copy_into(arrays: Arrays, given: Mapping[str, Any]) -> None:
    """Copy arrays into those of the same names. If any has another shape, none is copied."""
    pairs = [(name, arrays[name], source) for name, source in given.items() if name in arrays]
    wrong = [
        f"{name} has the shape {x.shape}, not {target.shape}" for name, target, x in pairs if x.shape != target.shape
    ]
    require(not wrong, f"These arrays do not fit the graph: {'; '.join(wrong)}.")
    for _, target, source in pairs:
        target.write(source.tensor if isinstance(source, NDArray) else ops.asarray(source))


class Executor:
    """Runs a graph, compiled, on the arrays that `bind` or `simple_bind` gave it. They may be written at any time.

    Moving statistics move in `backward`, as on MXNet's CPU. Weights are packed again only when one changes.
    """

    def __init__(
        self,
        program: GraphFunction,
        context: Context,
        arguments: Arrays,
        gradients: Arrays,
        grad_req: Requests,
        states: Arrays,
    ) -> None:
        self._program, self._context = program, context
        self.arg_dict, self.aux_dict = dict(arguments), dict(states)
        self.grad_dict: dict[str, Any] = {name: gradients.get(name) for name in arguments}
        self._requests = {k: v for k, v in requests_for(program.arguments, grad_req).items() if k in gradients}
        arrays = {**arguments, **states}
        for name, array in (*arrays.items(), *gradients.items()):
            require(array.context.device == context.device, f"{name} is on {array.context}, not on {context}.")
            require(array.shape == arrays[name].shape, f"The gradient of {name} must have its shape.")
        found = program.infer({name: array._spec for name, array in arrays.items()})
        self.outputs = [zeros_of(found.spec(head.key), context) for head in program.heads]
        """Each `forward` overwrites these."""
        held = {name: array for name, array in arrays.items() if name in program.weights and array._is_whole}
        self._given = {name: array for name, array in arrays.items() if name not in held}
        self._runner = Runner(program, held)
        self._latest: ForwardPass | None = None
        self._training = False

    @property
    def arg_arrays(self) -> list[NDArray]:
        return list(self.arg_dict.values())

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        return list(self.grad_dict.values())

    @property
    def aux_arrays(self) -> list[NDArray]:
        return list(self.aux_dict.values())

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return {head.name: out for head, out in zip(self._program.heads, self.outputs, strict=True)}

    def _inputs(self) -> dict[str, Tensor]:
        return {name: Tensor(array.tensor) for name, array in self._given.items()}

    def forward(self, is_train: bool = False, **inputs: Any) -> list[NDArray]:
        """Compute `outputs`, having copied any `inputs`, which are arrays or NumPy's, into the arguments so named."""
        if unknown := inputs.keys() - self.arg_dict.keys():
            raise TypeError(f"The graph has no argument {' or '.join(sorted(unknown))}.")
        copy_into(self.arg_dict, inputs)
        self._latest, self._training = None, bool(is_train)
        self._latest = self._runner.forward(self._inputs(), self._training, self._requests if is_train else ())
        for array, out in zip(self.outputs, self._latest.outputs, strict=True):
            array.write(out)
        return self.outputs

    def backward(self, out_grads: NDArray | Sequence[NDArray] | None = None, is_train: bool = True) -> None:
        """Fill the gradients of the latest `forward`, in the mode that it had. An output that is a loss needs none."""
        if self._latest is None:
            raise MXNetError("Call forward before backward.")
        if self._requests and not self._latest.leaves:  # Prediction keeps no activations.
            self._latest = self._runner.forward(self._inputs(), self._training, self._requests)
        store(self.grad_dict, self._runner.backward(self._latest, tensors_of(out_grads)), self._requests)
        store(self.aux_dict, self._latest.states)

    def copy_params_from(
        self, arg_params: Arrays, aux_params: Arrays | None = None, allow_extra_params: bool = False
    ) -> None:
        extra = (arg_params.keys() - self.arg_dict.keys()) | ((aux_params or {}).keys() - self.aux_dict.keys())
        if extra and not allow_extra_params:
            raise ValueError(f"The graph has no {', '.join(sorted(extra))}. Pass allow_extra_params=True to skip them.")
        copy_into(self.arg_dict | self.aux_dict, {**arg_params, **(aux_params or {})})

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Shape) -> "Executor":
        """An executor for other input shapes, which shares the arrays that keep theirs. Any array may grow.

        Without `partial_shaping`, no weight may change its shape.
        """
        arrays = self.arg_dict | self.aux_dict
        found = Inference(self._program.nodes, shapes, {name: array._spec.dtype for name, array in arrays.items()})
        found.require_known(list(arrays))
        changed = {name for name, array in arrays.items() if array.shape != found.shapes[name]}
        lost = sorted(changed & self._program.weights - shapes.keys())
        require(partial_shaping or not lost, f"These shapes would change those of the weights {', '.join(lost)}.")

        def fitted(old: Mapping[str, NDArray | None]) -> Arrays:
            kept = {name: array for name, array in old.items() if array is not None}
            return kept | {name: zeros_of(found.spec(name), self._context) for name in kept if name in changed}

        arguments, gradients, states = map(fitted, (self.arg_dict, self.grad_dict, self.aux_dict))
        return Executor(self._program, self._context, arguments, gradients, self._requests, states)

    def blueprint(self) -> Blueprint:
        """The blueprint of the latest `forward`, for its `explain()` and `profile()`."""
        return self._runner.blueprint()
