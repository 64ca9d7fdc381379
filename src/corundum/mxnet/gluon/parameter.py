"""A block's parameters, whose shapes may wait for the first input."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from corundum.checks import require_choice
from corundum.ir.spec import Shape
from corundum.mxnet import initializer, model, ndarray
from corundum.mxnet.base import MXNetError, PathLike, require
from corundum.mxnet.context import Context, current_context
from corundum.mxnet.executor import Contexts, one_context
from corundum.mxnet.graph.inference import is_known
from corundum.mxnet.idioms import as_list
from corundum.mxnet.modes import entered
from corundum.mxnet.ndarray import NDArray
from corundum.mxnet.ndarray.gradients import GradientLeaf, mark, require_request
from corundum.mxnet.symbol import Symbol, var
from corundum.wording import some_of

DtypeSource = Literal["current", "saved"]


class DeferredInitializationError(MXNetError):
    """A parameter's values were asked for before the first input had shown its shape."""


class _Deferred(NamedTuple):
    init: Any
    default_init: Any
    contexts: list[Context]


def _listed(ctx: Contexts) -> list[Context]:
    one_context(ctx)
    return as_list(ctx or current_context())


class Parameter:
    """A weight or an auxiliary state. Set its `grad_req` to "null" to freeze it.

    With `allow_deferred_init`, a length of 0 in `shape` is inferred when its block first runs. With a `dtype` of None
    it takes that of the values that it is given.
    """

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Shape | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        for what, kind in (("stype", stype), ("grad_stype", grad_stype)):
            require_choice("Parameter", what, kind, ("default", "row_sparse", "csr"))
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape = None if shape is None else tuple(max(int(length), 0) for length in np.atleast_1d(shape))
        self._dtype, self._grad_stype = dtype, grad_stype
        self._may_defer, self._differentiable = allow_deferred_init, differentiable
        self._arrays: list[NDArray] = []
        """A copy for each context."""
        self._deferred: _Deferred | None = None
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        require_request(request)
        self._grad_req: str = request if self._differentiable else "null"
        for array in self._arrays:
            if isinstance(array._edge, GradientLeaf) and array._edge.request != self._grad_req:
                array._edge = None

    @property
    def dtype(self) -> Any:
        return self._dtype or (self._arrays[0].dtype if self._arrays else np.float32)

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        return self._shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        require(self._fits(shape), f"{self.name} has the shape {self._shape}, which cannot become {shape}.")
        self._shape = tuple(new or old for new, old in zip(shape, self._shape or shape, strict=True))

    def _fits(self, shape: Shape) -> bool:
        own = self._shape or shape
        return len(own) == len(shape) and all(a == b or not a or not b for a, b in zip(own, shape, strict=True))

    # First values

    def initialize(
        self, init: Any = None, ctx: Contexts = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Fill it by `init`, or else by its own initializer, or else by `default_init`, once its shape is known."""
        if self._arrays and not force_reinit:
            warnings.warn(f"{self.name} keeps its values. To replace them, pass force_reinit=True.", stacklevel=2)
            return
        if not (is_known(self._shape) or self._may_defer):
            raise ValueError(f"{self.name} has the shape {self._shape}. Give every length, or allow_deferred_init.")
        default_init = default_init or initializer.Uniform()
        self._arrays, self._deferred = [], _Deferred(init or self.init or default_init, default_init, _listed(ctx))
        if is_known(self._shape):
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if self._deferred is None:
            return
        require(is_known(self._shape), f"The input does not show the shape of {self.name}. Give in_units or the like.")
        init, default_init, contexts = self._deferred
        with entered(recording=False):
            values = ndarray.zeros(self.shape, contexts[0], self.dtype)
            if isinstance(init, initializer.Initializer | str):
                caller = initializer.create(default_init if isinstance(default_init, initializer.Initializer) else init)
                caller(initializer.InitDesc(self.name, {"__init__": init}), values)  # type: ignore[dict-item]
            else:
                init(initializer.InitDesc(self.name), values)
        self._place(values, contexts)

    def _place(self, values: NDArray, contexts: list[Context]) -> None:
        with entered(recording=False):
            self._arrays = [NDArray(values.tensor.astype(self._dtype or values.dtype)).copyto(x) for x in contexts]
        self._deferred = None

    def set_data(self, data: NDArray) -> None:
        """Copy these values into it, in every context."""
        data = data if isinstance(data, NDArray) else ndarray.array(data, dtype=self.dtype)
        self.shape = data.shape
        if not self._arrays:
            self._place(data, self._deferred.contexts if self._deferred else [data.context])
        for array in self._arrays:
            array.write(data.tensor)

    def _load_init(
        self, data: NDArray, ctx: Contexts = None, cast_dtype: bool = False, dtype_source: DtypeSource = "current"
    ) -> None:
        """MXNet's tutorials fill a block's parameters with this."""
        if cast_dtype and dtype_source == "saved":
            self.cast(data.dtype)
        self.set_data(data)
        if ctx is not None:
            self.reset_ctx(ctx)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the values to other contexts."""
        contexts = _listed(ctx)
        if self._deferred:
            self._deferred = self._deferred._replace(contexts=contexts)
        elif self._arrays and self.list_ctx() != contexts:
            self._place(self._arrays[0], contexts)

    def cast(self, dtype: Any) -> None:
        self._dtype = dtype
        if self._arrays and self._arrays[0].dtype != np.dtype(dtype):
            self._place(self._arrays[0], self.list_ctx())

    # Values and gradients

    def _array(self, ctx: Context | None = None) -> NDArray:
        """The copy in `ctx`, or else the first. It may have no gradient yet, as prediction has no use for one."""
        if self._deferred:
            raise DeferredInitializationError(
                f"{self.name} has no values yet, as its shape follows from the input. Run the block once, or give its "
                "layer in_units or in_channels."
            )
        require(self._arrays, f"{self.name} has no values yet. Call initialize or load_parameters on its block.")
        return next((array for array in self._arrays if array.context == ctx), self._arrays[0])

    @property
    def _data(self) -> list[NDArray] | None:
        """GluonCV's scripts test this, to initialize only what has no values yet."""
        return self.list_data() if self._arrays else None

    def data(self, ctx: Context | None = None) -> NDArray:
        """The array itself, which is a variable for `autograd` unless `grad_req` is "null"."""
        array = self._array(ctx)
        if self._grad_req != "null" and not isinstance(array._edge, GradientLeaf):
            mark(array, ndarray.zeros(array.shape, array.context, array.dtype, self._grad_stype), self._grad_req)
        return array if ctx is None or ctx.device == array.context.device else array.as_in_context(ctx)

    def grad(self, ctx: Context | None = None) -> NDArray:
        require(self._grad_req != "null", f"{self.name} has no gradient, because its grad_req is 'null'.")
        return self.data(self._array(ctx).context).grad  # type: ignore[no-any-return]

    def list_ctx(self) -> list[Context]:
        if self._deferred:
            return self._deferred.contexts
        return [array.context for array in self._arrays or [self._array()]]

    def list_data(self) -> list[NDArray]:
        return list(map(self.data, self.list_ctx()))

    def list_grad(self) -> list[NDArray]:
        return list(map(self.grad, self.list_ctx()))

    def zero_grad(self) -> None:
        for array in self._arrays:
            if array.grad is not None:
                array.grad.write(ndarray.zeros(array.shape, array.context, array.dtype).tensor)

    def _reduce(self) -> NDArray:
        """The values to save: the mean of the copies, which differ if they are moving statistics."""
        if len(self._arrays) < 2:
            return self._array()
        with entered(recording=False):
            return ndarray.add_n(*self._arrays) / len(self._arrays)  # type: ignore[no-any-return]

    def var(self) -> Symbol:
        """The variable that stands for it in a graph."""
        holds_values = isinstance(self.init, initializer.Constant) and np.ndim(self.init.value) > 0
        init = self.init if isinstance(self.init, initializer.Initializer | str) and not holds_values else None
        return var(self.name, None, self._shape, self.lr_mult, self.wd_mult, self.dtype, init)


class Constant(Parameter):
    """A parameter that `initialize` fills with `value`, and that is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else ndarray.array(value)
        init = initializer.Constant(self.value)
        super().__init__(name, "null", self.value.shape, self.value.dtype, init=init, differentiable=False)


def read_named(path: PathLike) -> dict[str, NDArray]:
    arguments, states = model.read_parameters(path)
    return arguments | states


def fill(
    parameters: Mapping[str, Parameter],
    found: Mapping[str, NDArray],
    source: object,
    ctx: Contexts,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: DtypeSource,
) -> None:
    """Give parameters the arrays of their names. If any does not fit, none changes."""
    require_choice("load", "dtype_source", dtype_source, ("current", "saved"))
    pairs = {name: (each, found[name]) for name, each in parameters.items() if name in found}
    filled = {each for each, _ in pairs.values()}  # One that is shared needs only one of its names.
    missing = [name for name, each in parameters.items() if each not in filled]
    extra = [name for name in found if name not in parameters]
    if missing and not allow_missing:
        instead = f" It has {some_of(extra)}, which the block has not." if extra else ""
        raise MXNetError(
            f"{source} lacks {some_of(missing)}.{instead} Define the block as it was when it was saved, with the same "
            "prefix and inputs, or pass allow_missing=True."
        )
    require(ignore_extra or not extra, f"{source} also holds {some_of(extra)}. Pass ignore_extra=True.")
    for name, (each, array) in pairs.items():
        require(each._fits(array.shape), f"{name} has the shape {array.shape} in {source}, not {each.shape}.")
        if not cast_dtype and each._dtype is not None and np.dtype(each._dtype) != array.dtype:
            saved, own = np.dtype(array.dtype), np.dtype(each._dtype)
            raise MXNetError(f"{name} is {saved} in {source}, not {own}. Cast the block, or pass cast_dtype=True.")
    if ctx is not None:
        one_context(ctx)
    for each, array in pairs.values():
        each._load_init(array, ctx, cast_dtype, dtype_source)


class ParameterDict(dict[str, Parameter]):
    """Parameters by their full names. `get` looks in `shared` before it makes one."""

    def __init__(self, prefix: str = "", shared: Mapping[str, Parameter] | None = None) -> None:
        super().__init__()
        self.prefix, self._shared = prefix, shared

    def __repr__(self) -> str:
        return "\n".join([f"{self.prefix} (".lstrip(), *(f"  {each}" for each in self.values()), ")"])

    def _find(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self[name] = self._shared[name]
        return super().get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter `prefix + name`, which is made from these arguments of `Parameter` if there is none."""
        asked = Parameter(self.prefix + name, **kwargs)
        if (found := self._find(asked.name)) is None:
            return self.setdefault(asked.name, asked)
        if asked.shape is not None:
            found.shape = asked.shape
        if kwargs.get("dtype") is not None and np.dtype(asked.dtype) != np.dtype(found.dtype):
            raise MXNetError(f"{found} is shared, so it cannot also be {np.dtype(asked.dtype)}.")
        found.init = found.init or asked.init
        return found

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """The constant `prefix + name`, which is made from `value` if there is none."""
        name = self.prefix + name
        if (found := self._find(name)) is not None:
            return found
        if value is None:
            raise KeyError(f"There is no constant {name}. Give a value to make it.")
        return self.setdefault(name, Constant(name, value))

    def update(self, other: Mapping[str, Parameter]) -> None:  # type: ignore[override]
        for name, each in other.items():
            require(self.setdefault(name, each) is each, f"Two parameters are named {name}. Give each its own prefix.")

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """`init` is for the parameters that have no initializer of their own. It is `Uniform()` by default."""
        for each in self.values():
            each.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for each in self.values():
            each.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        for each in self.values():
            each.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(context for each in self.values() for context in each.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req`, of every parameter."""
        for each in self.values():
            setattr(each, name, value)

    def _without(self, prefix: str) -> dict[str, Parameter]:
        others = [name for name in self if not name.startswith(prefix)]
        require(not others, f"The names {some_of(others)} do not start with {prefix!r}. Use save_parameters.")
        return {name.removeprefix(prefix): each for name, each in self.items()}

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        ndarray.save(filename, {name: each._reduce() for name, each in self._without(strip_prefix).items()})

    def load(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: DtypeSource = "current",
    ) -> None:
        """Read the parameters from a file, in which their names lack `restore_prefix`."""
        found = read_named(filename)
        self.load_dict(found, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: PathLike | None = None,
        cast_dtype: bool = False,
        dtype_source: DtypeSource = "current",
    ) -> None:
        """`load`, from arrays by their names."""
        source = str(filename or "The dict")
        arguments, states = model.by_kind(param_dict, source)
        named = self._without(restore_prefix)
        fill(named, arguments | states, source, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
