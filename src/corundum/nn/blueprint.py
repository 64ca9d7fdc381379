"""Planning a module for given input shapes, without running it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from corundum.compiler.blueprint import Blueprint
from corundum.compiler.report import table
from corundum.ir.dtypes import as_dtype, float32
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, Spec
from corundum.jit import compile, plan
from corundum.jit.pytree import flatten
from corundum.modes import modes
from corundum.nn.arguments import lengths
from corundum.tensor import Tensor, enable_grad, no_grad
from corundum.tensor.autograd.engine import propagate
from corundum.tensor.autograd.tape import edge_of
from corundum.wording import quantity

if TYPE_CHECKING:
    from corundum.nn.module import Module


class Layer(NamedTuple):
    """One call of a module that has parameters of its own, or no modules inside it."""

    path: str
    kind: str
    output_shapes: tuple[Shape, ...]
    parameters: int
    flops: int


class ModuleCall(NamedTuple):
    module: "Module"
    shapes: tuple[Shape, ...]
    differentiable: list[Spec]
    flops: int


_calls: ContextVar[list[ModuleCall] | None] = ContextVar("calls", default=None)


def nodes_traced() -> int:
    """A mark for `flops_since`."""
    return 0 if modes.trace is None else len(modes.trace.graph.nodes)


def flops_since(mark: int) -> int:
    return 0 if modes.trace is None else sum(node.flops for node in modes.trace.graph.nodes[mark:])


def note_call(module: "Module", result: Any, mark: int) -> None:
    """Tell the blueprint that is being planned, if there is one, what a module that began at `mark` has returned."""
    if (calls := _calls.get()) is not None:
        outputs = _tensors(result)
        shapes, differentiable = tuple(x.shape for x in outputs), [x.spec for x in outputs if x.requires_grad]
        calls.append(ModuleCall(module, shapes, differentiable, flops_since(mark)))


class ModuleBlueprint(Blueprint):
    """A module's blueprint, with its shapes and sizes. It holds no weights: a call uses the module's current ones.

    Besides the members of `Blueprint`, it has `input_shapes`, `output_shapes`, the number of `parameters`, and
    `layers`, with a `Layer` for each call in order.
    """

    def __init__(self, module: "Module", shapes: Sequence[Sequence[int]], training: bool, dtype: Any) -> None:
        self.module, self.training = module, training
        self._inputs, self._compiled = _input_specs(module, shapes, dtype), compile(module)
        with self._mode():
            planned, calls = _plan_forward(module, self._inputs)
            if seeds := calls[-1].differentiable:  # The outputs' gradients, whose shapes are known only now.
                planned = plan(partial(_differentiate, module, len(shapes)), [*self._inputs, *seeds])
        vars(self).update(vars(planned))
        self.input_shapes = tuple(spec.shape for spec in self._inputs)
        self.output_shapes = calls[-1].shapes
        self.parameters = count_parameters(module)
        """How many numbers the module's parameters hold."""
        self.layers, self._calls = tuple(_layers(module, calls)), calls

    def summarize(self, module: "Module", path: str = "") -> Layer:
        """The first call of any module inside this one as one layer, with all that is inside it."""
        call = next((call for call in self._calls if call.module is module), None)
        if call is None:
            raise ValueError(f"{type(self.module).__name__} does not call this {type(module).__name__}.")
        return Layer(path, type(module).__name__, call.shapes, count_parameters(module), call.flops)

    @contextmanager
    def _mode(self) -> Iterator[None]:
        before = [(module, module.training) for module in self.module.modules()]
        try:
            self.module.train(self.training)
            with enable_grad() if self.training else no_grad():
                yield
        finally:
            for module, training in before:
                if module.training != training:
                    module.training = training

    def __call__(self, *inputs: Tensor) -> Any:
        """Run the module, compiled, in the mode that was planned. After a training call, `backward` is compiled too."""
        given = [x.spec if isinstance(x, Tensor) else type(x).__name__ for x in inputs]
        if given != self._inputs:
            planned, found = (" and ".join(map(str, specs)) or "nothing" for specs in (self._inputs, given))
            raise ShapeError(f"This blueprint of {type(self.module).__name__} is for {planned}, not {found}.")
        with self._mode():
            return self._compiled(*inputs)

    def __str__(self) -> str:
        rows = [("layer", "kind", "output", "parameters")]
        for path, kind, shapes, parameters, _ in self.layers:
            rows.append((path, kind, ", ".join(str(list(shape)) for shape in shapes), f"{parameters:,}"))
        totals = (
            f"{'Training' if self.training else 'Inference'}: {quantity(self.parameters, 'parameter')}, "
            f"{quantity(self.kernels, 'kernel')}, {self.flops:,} FLOPs, "
            f"{self.bytes_moved:,} bytes moved, arena {self.arena_bytes:,} bytes"
        )
        return f"{table(rows, right=(3,))}\n{totals}"


def count_parameters(module: "Module", recurse: bool = True) -> int:
    """Their numbers, and those of quantised weights."""
    stand_ins = module.modules() if recurse else module.children()
    return sum(x.size for x in module.parameters(recurse)) + sum(each._stands_for for each in stand_ins)


def _input_specs(module: "Module", shapes: Sequence[Sequence[int]], dtype: Any) -> list[Spec]:
    usual = next((parameter.spec for parameter in module.parameters()), Spec((), float32))
    dtypes = dtype if isinstance(dtype, list | tuple) else [usual.dtype if dtype is None else dtype] * len(shapes)
    if len(dtypes) != len(shapes):
        raise ValueError(f"blueprint was given {len(shapes)} input shapes, but {len(dtypes)} dtypes.")
    if not all(isinstance(shape, Sequence) for shape in shapes):
        raise TypeError("blueprint takes a shape for each input, such as (32, 3, 224, 224).")
    return [
        Spec(lengths("blueprint", "each length of a shape", shape, least=0), as_dtype(like), usual.device)
        for shape, like in zip(shapes, dtypes, strict=True)
    ]


def _plan_forward(module: "Module", inputs: Sequence[Spec]) -> tuple[Blueprint, list[ModuleCall]]:
    """The calls are in the order in which they returned, so that of `module` is the last."""
    calls: list[ModuleCall] = []
    token = _calls.set(calls)
    try:
        return plan(module, inputs), calls
    finally:
        _calls.reset(token)


def _differentiate(module: "Module", inputs: int, *tensors: Tensor) -> list[Tensor]:
    """The outputs, then the parameters' gradients. `tensors` are so many `inputs`, then the outputs' gradients."""
    outputs = _tensors(module(*tensors[:inputs]))
    edges = [edge for out in outputs if (edge := edge_of(out._live())) is not None]
    gradients = propagate(zip(edges, tensors[inputs:], strict=True), retain=False)
    return [*(out.detach() for out in outputs), *gradients.values()]


def _layers(root: "Module", calls: Sequence[ModuleCall]) -> Iterator[Layer]:
    paths = {id(module): path for path, module in root.named_modules()}
    for module, shapes, _, flops in calls:
        own = count_parameters(module, recurse=False)
        if own or not list(module.children()):
            yield Layer(paths.get(id(module), ""), type(module).__name__, shapes, own, flops)


def _tensors(result: Any) -> list[Tensor]:
    leaves: list[Any] = []
    flatten(result, leaves, records=True)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
