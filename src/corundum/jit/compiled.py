"""`compile`, and the function that it returns."""

import importlib
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from types import MethodType
from typing import Any, Generic, TypeVar, overload

from corundum.compiler.blueprint import Blueprint
from corundum.ir.errors import TraceError
from corundum.ir.spec import Spec
from corundum.jit.cache import TraceCache
from corundum.jit.calls import CallArguments
from corundum.jit.dynamic_axes import AxisNames, DynamicAxes, placeholder, signature_of
from corundum.jit.locking import Claim, mutex
from corundum.jit.pytree import containers
from corundum.jit.trace import outside_trace
from corundum.jit.versioned import Versioned, Wrapper
from corundum.jit.warming import warm
from corundum.modes import modes

R = TypeVar("R")

CACHE_SIZE = 256


class Compiled(Wrapper, Generic[R]):
    """A callable that runs as a blueprint. Attributes that it lacks are read from, and written to, what it wraps."""

    _cache: TraceCache
    _passes: bool
    """It wraps a module that no one trace can hold, and that compiles its own parts."""

    def __init__(self, function: Callable[..., R], cache_size: int, dynamic_axes: AxisNames | None = None) -> None:
        own = {"__wrapped__": function, "__doc__": function.__doc__, "_options": (cache_size, dynamic_axes)}
        axes = None if dynamic_axes is None else DynamicAxes(function, dynamic_axes)
        passes = isinstance(function, Versioned) and getattr(function, "_compiles_itself", False)
        vars(self).update(own, _cache=TraceCache(function, cache_size, axes), _passes=passes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        call = CallArguments(args, kwargs)
        # An outer trace takes this function in.
        if modes.trace is not None or modes.eager or modes.detects_nans or self._passes:
            args, kwargs = call.with_leaves(call.leaves) if call.arrays else call.given
            return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]
        claim = Claim()
        try:
            compiled, guard, tensors, inputs = self._cache.match(call, claim)
            if compiled.effects.rebindings and (aliased := call.aliased_containers(guard)):
                call = CallArguments(args, kwargs, aliased)  # A write to a copy would not show under its other name.
                compiled, guard, tensors, inputs = self._cache.match(call, claim)
            if not compiled.loaded:
                claim.release()  # Planning and LLVM take seconds, and hold up nobody.
                compiled.load()
                compiled, guard, tensors, inputs = self._cache.match(call, claim)
            mutable = containers(call.given, call.treespec) if compiled.uses_containers else ()
            return compiled.run(tensors, inputs, guard, mutable, claim)  # type: ignore[no-any-return]
        finally:
            claim.release()

    def blueprint(self, /, *args: Any, **kwargs: Any) -> Blueprint:
        """The blueprint for these arguments, planned without running it. With none, that of the latest call.

        Planning a training step makes its optimizer's state, and changes nothing else.
        """
        with mutex:
            compiled = self._cache.latest
        if args or kwargs or compiled is None:
            if not (args or kwargs or _takes_nothing(self.__wrapped__)):
                raise TraceError(f"{self._cache.name} has no blueprint yet. Call it, or pass its arguments here.")
            claim = Claim()
            try:
                with outside_trace():
                    compiled, *_ = self._cache.match(CallArguments(args, kwargs), claim)
            finally:
                claim.release()
        return compiled.blueprint

    def warm(self, lengths: Mapping[str, Iterable[int]], /, *args: Any, **kwargs: Any) -> None:
        """Compile for calls like this one whose dynamic axes have any of these `lengths`. Nothing runs.

        Call it in the same modes as the real calls, such as `no_grad`. For a training step, call it after the first
        step, which makes the gradients.
        """
        with outside_trace():
            warm(self._cache, lengths, CallArguments(args, kwargs))

    @property
    def retraces(self) -> list[str]:
        """Why the function was traced again, each time after the first."""
        return list(self._cache.retraces)

    def __get__(self, instance: Any, owner: type | None = None) -> "Compiled[R]":
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return _Bound(self, instance) if binds else self  # type: ignore[return-value]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # A compiled module is still a module, or its parent would lose sight of its parameters.
        return type(self.__wrapped__) if isinstance(self.__wrapped__, Versioned) else type(self)

    def __getattr__(self, name: str) -> Any:
        target = self.__wrapped__
        found = getattr(target, name)
        if not (isinstance(found, MethodType) and found.__self__ is target):
            return found

        @wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is target else result  # So that `compile(model).eval()` stays compiled.

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]

    def __reduce__(self) -> Any:
        module, name = (getattr(self.__wrapped__, each, "") for each in ("__module__", "__qualname__"))
        if getattr(sys.modules.get(module), name, None) is self:  # A decorated function travels by its name.
            return _imported, (module, name)
        return Compiled, (self.__wrapped__, *self._options)

    def __repr__(self) -> str:
        return f"compile({self.__wrapped__!r})"


class _Bound(partial[Any]):
    """A compiled method of one instance. All instances share the traces."""

    func: Compiled[Any]

    def blueprint(self, /, *args: Any, **kwargs: Any) -> Blueprint:
        return self.func.blueprint(*self.args, *args, **kwargs) if args or kwargs else self.func.blueprint()

    def warm(self, lengths: Mapping[str, Iterable[int]], /, *args: Any, **kwargs: Any) -> None:
        self.func.warm(lengths, *self.args, *args, **kwargs)

    @property
    def retraces(self) -> list[str]:
        return self.func.retraces


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _takes_nothing(function: Callable[..., Any]) -> bool:
    try:
        signature_of(function).bind()
    except TypeError:
        return False
    return True


@overload
def compile(
    function: Callable[..., R], /, *, dynamic_axes: AxisNames | None = None, cache_size: int = CACHE_SIZE
) -> Compiled[R]: ...
@overload
def compile(
    *, dynamic_axes: AxisNames | None = None, cache_size: int = CACHE_SIZE
) -> Callable[[Callable[..., R]], Compiled[R]]: ...
def compile(
    function: Callable[..., R] | None = None, /, *, dynamic_axes: AxisNames | None = None, cache_size: int = CACHE_SIZE
) -> Any:
    """Make a function, a method or a module run as one blueprint, with the results and effects of running it eagerly.

    It is traced on its first call, and again when something that it read has changed. A length that changes
    becomes symbolic, so that one trace serves all. `dynamic_axes` names the symbolic axes of the arguments instead,
    as in `{"x": {0: "batch"}}`; `{}` fixes them all. At most `cache_size` traces are kept.

    Calls:

    - Arguments and results may nest in tuples, lists, dicts and named tuples, and results in dataclasses too. NumPy
      arrays are copied into tensors.
    - Each call repeats writes to tensors, `grad` and `requires_grad`, draws from `cr.random`, a scheduler's `step`, and
      assignments to attributes, outer variables and items of dicts and lists.
    - A call that fails changes nothing. Ctrl-C and other signals wait until it has made all its writes.
    - A compiled function that another calls becomes part of it. A compiled module can be a child of another module.
    - Calls from several threads run at the same time, unless one writes what another uses. They then run in order of
      arrival, so neither a call nor a `state_dict` sees half a training step.
    - Where the data already has an infinity or a NaN, compiled and eager results may differ: sums may be regrouped, and
      the zeros of padding or of a causal mask may be skipped.

    Symbolic sizes:

    - `dynamic_axes` takes a parameter's name or position, and applies to every tensor in a list or a dict. Axes of one
      name must be equally long. Symbolic and fixed sizes give the same results up to rounding.
    - One trace serves all values of a number that is used in arithmetic, `round`, `math.floor`, `math.ceil`, a shape, a
      slice, an index or `arange`. After a comparison, it serves the values that give the same answer.
    - Any other use needs a trace for each value. So does a kernel's setting: a slice's step, a window, stride, dilation
      or whole scale factor, a norm's `eps`, `iou_threshold`, and attention's dropout rate and half-precision scale.
    - These are never symbolic: lengths of 0 and 1, a `Parameter`'s shape, the sides of `linalg.diagonal`'s matrix, the
      classes of `ctc_loss`, the true boxes of `match_anchors`, and the batch of a GRU that trains with batch norm.
    - Each shape is planned separately on a GPU, in a step with `debug.print`, and for 2-D filtering, regions of
      interest and box suppression.

    Traces:

    - A trace depends on the attributes that reachable code names, or on all if it uses `getattr` or `vars`. It also
      depends on which tensors are the same object, which gradients are None, the modes and `set_winograd`, functions'
      code and defaults, and the environment, thread-local and context variables that it read.
    - `from_dlpack` inside a step makes a constant, so each change to that memory costs a new trace.
    - Traces share their arenas and packed weights. Apart from the latest four, the oldest are dropped when the
      constants and weights that only they hold exceed 1 GiB.
    """
    if operator.index(cache_size) < 1:
        raise ValueError(f"compile needs a cache_size of at least 1, not {cache_size}.")
    if function is None:
        return partial(compile, dynamic_axes=dynamic_axes, cache_size=cache_size)
    if not callable(function):
        raise TypeError(f"compile takes a function or another callable, not a {type(function).__name__}.")
    return Compiled(function.__wrapped__ if isinstance(function, Compiled) else function, cache_size, dynamic_axes)


def plan(function: Callable[..., Any], inputs: Sequence[Spec]) -> Blueprint:
    """The blueprint of `function` for row-major tensors of these specs. Nothing runs, and nothing changes."""
    return compile(function).blueprint(*map(placeholder, inputs))
