"""Internal: per-thread modes, which say whether operations are taped, traced, autocast or checked for NaNs."""

import os
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from inspect import isgeneratorfunction
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from corundum.ir.dtypes import Array, DType, Number
from corundum.ir.graph import Graph, Value
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Order

P = ParamSpec("P")
R = TypeVar("R")

_EAGER, _DETECTS_NANS = (
    os.environ.get(name, "") not in ("", "0") for name in ("CORUNDUM_EAGER", "CORUNDUM_DETECT_NANS")
)


class Watcher(Protocol):
    """It sees the calls that traced code makes. `jit/guards/watcher.py` has the class."""

    def run(self, function: Callable[..., Any], /, *args: Any) -> Any: ...
    def paused(self) -> AbstractContextManager[None]: ...


class Tracer(Protocol):
    """What tensors need of a trace in progress. `jit/trace.py` has the class."""

    name: str
    graph: Graph
    orders: dict[Value, Order]

    @property
    def watcher(self) -> Watcher: ...
    def apply(self, primitive: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]: ...
    def number(self, number: Number, dtype: DType, device: str) -> Any: ...
    def proxy_of(self, real: Any) -> Any: ...
    def read_grad(self, tensor: Any) -> Any: ...
    def read_origin(self, tensor: Any) -> Any: ...
    def capture_array(self, array: Array, source: Any, device: str) -> Value: ...
    def watch(self, array: Array) -> None: ...
    def known(self, value: Value, purpose: str) -> Array: ...
    def require_inside(self, leaves: Iterable[Any]) -> None: ...
    def require_apart(self, wanted: Iterable[Any], reached: Collection[Any]) -> None: ...
    def leak_error(self, value: Value) -> Exception: ...


class Modes(threading.local):
    def __init__(self) -> None:
        self.gradients = True
        self.trace: Tracer | None = None
        self.outer_gradients: list[bool] = []
        self.autocast: DType | None = None
        self.outer_autocasts: list[DType | None] = []
        self.eager = _EAGER
        self.detects_nans = _DETECTS_NANS


modes = Modes()
_NOTHING = nullcontext()


class Mode(AbstractContextManager[None]):
    """A context manager and a decorator. It keeps no state of its own, so threads may share one."""

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        if not callable(function):
            raise TypeError(f"no_grad, enable_grad and autocast decorate a function, not {function!r:.60}.")
        if isgeneratorfunction(function):
            return wraps(function)(lambda *args, **kwargs: self._resuming(function(*args, **kwargs)))  # type: ignore[return-value]

        @wraps(function)
        def in_mode(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return in_mode

    def _resuming(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """A generator's body runs after its call has returned, so the mode is entered each time that it resumes."""
        resume: Callable[[Any], Any] = generator.send
        given = None
        while True:
            try:
                with self:
                    item = resume(given)
            except StopIteration as stop:
                return stop.value
            try:
                resume, given = generator.send, (yield item)
            except BaseException as error:
                resume, given = generator.throw, error


class GradientMode(Mode):
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        modes.outer_gradients.append(modes.gradients)
        modes.gradients = self._enabled

    def __exit__(self, *_: object) -> None:
        modes.gradients = modes.outer_gradients.pop()


@overload
def no_grad() -> GradientMode: ...
@overload
def no_grad(function: Callable[P, R], /) -> Callable[P, R]: ...
def no_grad(function: Any = None, /) -> Any:
    """Record nothing for `backward` in this thread: `with no_grad():`, or `@no_grad` on a function."""
    return GradientMode(False) if function is None else GradientMode(False)(function)


@overload
def enable_grad() -> GradientMode: ...
@overload
def enable_grad(function: Callable[P, R], /) -> Callable[P, R]: ...
def enable_grad(function: Any = None, /) -> Any:
    """Undo an enclosing `no_grad`."""
    return GradientMode(True) if function is None else GradientMode(True)(function)


def is_grad_enabled() -> bool:
    """Whether operations in this thread are recorded for `backward`, as they are outside `no_grad`."""
    return modes.gradients


def is_tracing() -> bool:
    """Whether this thread is tracing a compiled function, so that tensors have no values."""
    return modes.trace is not None


@contextmanager
def switched(mode: str, setting: Any) -> Iterator[None]:
    outer = getattr(modes, mode)
    setattr(modes, mode, setting)
    try:
        yield
    finally:
        setattr(modes, mode, outer)


def tracing(trace: Tracer | None) -> AbstractContextManager[None]:
    return switched("trace", trace)


def unwatched() -> AbstractContextManager[None]:
    """Spare a long stretch of our own code the trace's profile hook. It must call the user's code through `watched`."""
    return _NOTHING if modes.trace is None else modes.trace.watcher.paused()


def watched(function: Callable[..., R], /, *args: Any) -> R:
    return function(*args) if modes.trace is None else modes.trace.watcher.run(function, *args)


class AutocastMode(Mode):
    def __init__(self, dtype: DType | None) -> None:
        self._dtype = dtype

    def __enter__(self) -> None:
        modes.outer_autocasts.append(modes.autocast)
        modes.autocast = self._dtype

    def __exit__(self, *_: object) -> None:
        modes.autocast = modes.outer_autocasts.pop()
