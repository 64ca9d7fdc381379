"""Recording the ATen operators that PyTorch code calls, on fake tensors.

With autograd's dispatch keys switched off, a dispatch mode sees `linear`, `layer_norm` and `lstm` whole, and sees
autocast's conversions as operators of their own. Only what corundum lacks is decomposed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from corundum.pytorch.aliasing import GraphBuilder, Step, plain
from corundum.pytorch.errors import RecordingError
from corundum.pytorch.graph import Named, Node, Ref, leaves_of, map_leaves
from corundum.pytorch.shapes import ShapeInference, bound, fake, strides_in
from corundum.pytorch.sizes import SYMBOLIC
from corundum.pytorch.support import LACKING, Support, objection_to

aten = torch.ops.aten

_READ_VALUES = frozenset([aten.item.default, aten._local_scalar_dense.default, aten.is_nonzero.default])
_BATCH_NORMS = frozenset(
    [aten.batch_norm.default, aten.native_batch_norm.default, aten._native_batch_norm_legit.default]
)
_PURE_FORMS = {
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.normal_.default: aten.normal_functional.default,
    aten.zero_.default: aten.zeros_like.default,
}


def name_of(operator: Any) -> str:
    """As the table of operators has it, or with its namespace if it is not ATen's."""
    return str(operator).removeprefix("aten.")


def _is_factory(operator: Any) -> bool:
    converts = operator.overloadpacket in (aten.to, aten._to_copy)
    return not converts and any(argument.name == "pin_memory" for argument in operator._schema.arguments)


def _pure_form(operator: Any) -> Any:
    """The operator that returns what this one writes: into its first argument, or into `out`."""
    if operator in _PURE_FORMS or operator.namespace != "aten":
        return _PURE_FORMS.get(operator)
    name = operator.overloadpacket.__name__
    name = "__" + name[3:] if name.startswith("__i") else name if name.endswith("__") else name.removesuffix("_")
    wanted = [str(x.type) for x in operator._schema.arguments if not x.is_out]
    packet = getattr(aten, name, None)
    for overload in [getattr(packet, each) for each in packet.overloads()] if packet else []:
        if not overload._schema.is_mutable and [str(x.type) for x in overload._schema.arguments] == wanted:
            return overload
    return None


class Recorder(TorchDispatchMode):
    """Adds to `builder`. It gives real tensors no work and never changes them. `locate` gives the model's line.

    Unless it `reads_values`, `item` is refused. Otherwise that gives a symbol, which only assertions can use.
    """

    def __init__(self, inference: ShapeInference, locate: Callable[[], str], *, reads_values: bool) -> None:
        super().__init__()
        self.builder = GraphBuilder()
        self.inference, self._support = inference, Support()
        self._locate, self._reads_values = locate, reads_values
        self._twins: dict[int, tuple[torch.Tensor, FakeTensor]] = {}
        self._made: Any = None
        """What a function such as `zeros` has just made. PyTorch detaches that by itself, which must cut nothing."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is not running here, and is slow to import.

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._outer_keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
        torch.clear_autocast_cache()  # It would give conversions of weights that were not recorded.
        try:
            with self, torch._C._AutoDispatchBelowADInplaceOrView():
                yield
        finally:
            torch.clear_autocast_cache()

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return args[0].fake_device
        kwargs, name = kwargs or {}, name_of(func)
        if func.namespace == "profiler":  # It only labels a stretch of time.
            return func(*args, **kwargs)
        for value in leaves_of([args, *kwargs.values()]):
            if objection := objection_to(value):
                raise RecordingError(name, objection)
        self.builder.source, self.builder.taped = self._locate(), torch.is_grad_enabled()
        try:
            return self._dispatch(func, name, args, kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            raise RecordingError(name, "its result depends on the values in a tensor") from None

    def _dispatch(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        made, self._made = self._made, None
        if func in (aten.detach.default, aten.detach_.default) and args[0] is made:
            self.builder.rename(made, result := self._infer(func, args, kwargs))
            return result
        if func in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            self._made = self._constant(args[0])
            return self._made
        if name == "prims.fma.default":  # Dynamo's form of `addcmul_`.
            with self:
                return args[0] * args[1] + args[2]
        if func in _READ_VALUES or name.startswith(("_assert", "sym_constrain")):
            if not self._reads_values:
                raise RecordingError(name, "it needs the value of a tensor")
            return self._infer(func, args, kwargs)
        if func is aten._is_all_true.default:
            return self._pure(aten.all.default, args, kwargs)
        if func in (aten.lt.Scalar, aten.gt.Scalar, aten.ge.Scalar) and self._is_uniform_draw(*args):
            return self._constant(torch.tensor(func is not aten.lt.Scalar))
        # The schemas of these do not say that they write their running statistics.
        given = bound(func, args, kwargs) if func in _BATCH_NORMS or func is aten.instance_norm.default else {}
        if given.get("running_mean") is not None and given.get("training"):
            return self._batch_norm(func, given)
        if given.get("running_mean") is not None and given.get("use_input_stats"):
            return self._decomposed(func, args, kwargs, "it updates running statistics")
        if torch.Tag.inplace_view in func.tags:
            return self._view_in_place(func, args, kwargs)
        result = self._write(func, args, kwargs) if func._schema.is_mutable else self._pure(func, args, kwargs)
        self._made = result if _is_factory(func) else None
        return result

    def _twin(self, value: Any) -> Any:
        """A fake tensor for a real one, which may be a mere stand-in with no strides."""
        if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor):
            return value
        if id(value) not in self._twins:
            strides = strides_in(range(value.ndim), value.shape) if 0 in value.stride() else value.stride()
            self._twins[id(value)] = value, fake(self.inference.mode, value.shape, strides, value.dtype)
        return self._twins[id(value)][1]

    def _infer(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with torch._C._ForceDispatchKeyGuard(*self._outer_keys), torch._C._DisableAutocast(), torch.no_grad():
            twins = {name: map_leaves(self._twin, value) for name, value in kwargs.items()}
            result = self.inference.results(func, map_leaves(self._twin, args), twins)
        return args[0] if args and isinstance(result, torch.Tensor) and result is self._twin(args[0]) else result

    def _constant(self, tensor: torch.Tensor) -> Any:
        """What `torch.tensor` has just made."""
        if isinstance(tensor, FakeTensor):
            return tensor
        elements, shape = tensor.reshape(-1).tolist(), list(tensor.shape)
        with self.inference.mode:
            result = aten.lift_fresh.default(tensor)
        ref = self.builder.emit("constant", elements, shape, plain(tensor.dtype), Named("device", "cpu"))
        self.builder.define(result, ref)
        return result

    def _is_uniform_draw(self, x: torch.Tensor, limit: Any) -> bool:
        """As in `torch.rand([]) < layerdrop`, whose answer is known where no layer is ever dropped."""
        if x.ndim or isinstance(limit, SYMBOLIC) or limit > 0:
            return False
        ref: Ref = self.builder.argument(x)
        return self.builder.nodes[ref.node].operator == "rand.default"

    def _checked(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> str | None:
        """The objection to recording this, if there is one."""
        verdict = self._support.of(name_of(func), args, kwargs, result)
        self.builder.is_random |= verdict.is_random
        return verdict.objection

    def _pure(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if torch.Tag.dynamic_output_shape in func.tags and func.overloadpacket not in (aten.index, aten.one_hot):
            if kwargs.get("output_size") is None:
                raise RecordingError(name_of(func), "the shape of its result depends on the values in a tensor")
        elif func is aten.index.Tensor and any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1]):
            raise RecordingError(name_of(func), "with a mask, the shape of its result depends on the mask's values")
        if func.overloadpacket is aten.squeeze:  # Guards, since the number of axes follows from these lengths.
            axes = leaves_of(args[1]) if len(args) > 1 and args[0].ndim else range(args[0].ndim)
            args = args[0], [axis for axis in axes if args[0].shape[axis] == 1]
            func = aten.squeeze.dims
        result = self._infer(func, args, kwargs)
        if args and result is args[0]:
            return result
        if name_of(func).startswith(("sym_", "is_")) and not isinstance(result, torch.Tensor):
            return result  # A question about a shape or a layout.
        given = kwargs
        if func in (aten.as_strided.default, aten.as_strided_scatter.default):  # corundum chooses its own strides.
            kwargs = kwargs | {"self_stride": args[0].stride(), "self_offset": args[0].storage_offset()}
        elif _is_factory(func) and isinstance(result, torch.Tensor):  # The default may have been changed.
            kwargs = kwargs | {"dtype": result.dtype}
        if objection := self._checked(func, args, kwargs, result):
            return self._decomposed(func, args, given, objection)
        self._define(self.builder.node(name_of(func), args, kwargs), args[0] if args else None, result)
        return result

    def _define(self, node: Node, first: Any, result: Any) -> None:
        builder, several = self.builder, isinstance(result, list | tuple)
        whole = builder.add(node)
        for position, tensor in enumerate(result) if several else [(None, result)]:
            if not isinstance(tensor, torch.Tensor):
                continue
            ref = builder.emit("getitem", whole, position) if several else whole
            if isinstance(first, torch.Tensor) and torch._C._is_alias_of(tensor, self._twin(first)):
                builder.define_view(tensor, ref, first, Step(node, position, first.shape, []))
            else:
                builder.define(tensor, ref)

    def _decomposed(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], objection: str) -> Any:
        """Record PyTorch's own definition in other operators. If that fails, the objection stands."""
        try:
            with self:
                result = func.decompose(*args, **kwargs)
                # These may have other gradients than what corundum has refused, as for a sparse embedding.
                if result is NotImplemented and objection == LACKING and func in decomposition_table:
                    result = decomposition_table[func](*args, **kwargs)
        except (RecordingError, RecursionError):
            result = NotImplemented
        if result is NotImplemented:
            raise RecordingError(name_of(func), objection)
        return result

    def _write(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        written = [x for x in func._schema.arguments if x.alias_info is not None and x.alias_info.is_write]
        target = bound(func, args, kwargs)[written[0].name]
        if len(written) > 1 or not isinstance(target, torch.Tensor) or (pure := _pure_form(func)) is None:
            raise RecordingError(name_of(func), "corundum cannot follow what it writes")
        new = self._pure(pure, args, {name: x for name, x in kwargs.items() if name != written[0].name})
        if new.shape != target.shape:
            raise RecordingError(name_of(func), "it changes the shape of the tensor that it writes")
        if new.dtype != target.dtype:
            new = self._pure(aten._to_copy.default, [new], {"dtype": target.dtype})
        if new is not target:
            self._assign(target, self.builder.argument(new))
        return target

    def _assign(self, target: torch.Tensor, new: Ref) -> None:
        self.builder.write(target, new)
        if (known := getattr(target, "constant", None)) is not None:  # PyTorch has been computing its values.
            self.inference.mode.fake_tensor_converter.invalidate_constant_aliases(known)

    def _view_in_place(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        x, alias = args[0], self.builder.alias_of(args[0])
        is_input = not alias.steps and alias.base.input is not None
        if is_input or "resize" in name_of(func) or (pure := _pure_form(func)) is None:
            raise RecordingError(name_of(func), "it changes the shape or the layout of a tensor in place")
        view = self._pure(pure, args, kwargs)
        if view is not x:
            if not alias.steps:  # The base keeps its own shape.
                alias.base.tensor = fake(self.inference.mode, x.shape, x.stride(), x.dtype)
            self.builder.rename(view, x)
            self._infer(func, args, kwargs)
        return x

    def _batch_norm(self, func: Any, given: dict[str, Any]) -> Any:
        """In training, where it writes its running statistics."""
        x, mean, variance = given["input"], given["running_mean"], given["running_var"]
        args = [x, given["weight"], given["bias"], mean, variance, True, given["momentum"], given["eps"]]
        pure = aten._native_batch_norm_legit_functional.default
        results = self._pure(pure, args, {})
        self.builder.taped = False
        for statistic, new in zip((mean, variance), results[3:], strict=True):
            self._assign(statistic, self.builder.argument(new))
        return results[0] if func is aten.batch_norm.default else tuple(results[:3])
