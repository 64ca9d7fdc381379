"""A walk over everything that a function can reach, which finds what its trace may have depended on."""

import gc
import os
import random
import re
import sys
import threading
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Container, ItemsView, Iterator, KeysView, Sequence, ValuesView
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import cache, cached_property, partial
from importlib.util import resolve_name
from io import IOBase
from operator import attrgetter, methodcaller
from types import (
    BuiltinMethodType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from corundum.jit import side_effects
from corundum.jit.guards import native, purity
from corundum.jit.guards.bytecode import is_installed, referenced_names
from corundum.jit.guards.findings import Findings, GuardedValue, Reached, Variable
from corundum.jit.guards.relevance import Reference, Relevance
from corundum.jit.guards.tokens import PLAIN, attributes_of, is_number, scalar_token
from corundum.jit.hyperparameters import Hyperparameters, is_hyperparameter
from corundum.jit.side_effects import MISSING, Opaque, Source
from corundum.jit.versioned import Versioned, Wrapper
from corundum.libraries import FRAMEWORKS, is_library, package_of
from corundum.tensor.function import Function
from corundum.tensor.tensor import Tensor

SMALL_ARRAY = 1 << 20
"""Bytes up to which a reachable array or buffer is compared on every call, however the function uses it."""

# Special methods count without being named, except these, which a step is unlikely to call.
_OUTSIDE_STEPS = re.compile(
    "__(init|post_init|new|del|repr|str|eq|hash|[gs]etstate|reduce|(deep)?copy|replace|annotate(_func)?)__"
)
_CACHED_FUNCTION: type = type(cache(len))
_SYNCHRONIZATION = threading.Event, threading.Barrier, threading.Condition, threading.Semaphore
_TAKE_ADVICE = "Take the item outside the step, and pass it in as an argument."


class GuardBuilder(Findings):
    """Collects the Python state that a function can reach."""

    def __init__(
        self, function: Any, arguments: Sequence[Any], global_generator: bool = False, varying: Container[str] = ()
    ) -> None:
        """`varying` has the paths of the numbers that are `variables`."""
        super().__init__()
        self._varying, self._relevance = varying, Relevance(self._follow)
        self._user_names: set[str] = set()
        self._names: defaultdict[int, set[str | None]] = defaultdict(set)
        self._followed: set[tuple[int, Any]] = set()
        self._globals: dict[int, side_effects.Globals] = {}
        self._libraries: set[str] = {"numpy.random"} if global_generator else set()
        self._queue: deque[Any] = deque([("", function), *((type(each).__name__, each) for each in arguments)])
        self._walk()
        self._follow_library_state()
        self._walk()
        del self._relevance  # It refers back here, and a cycle would keep all that was reached alive.

    def _walk(self) -> None:
        while self._queue:
            self._visit(*self._queue.popleft())

    def _visit(self, path: str, item: Any, name: str | None = None) -> None:
        if type(item) in weakref.ProxyTypes:  # First, as it passes for its referent.
            self._guard_identity(path, partial(native.referent, item), name)
            token: Any = ("a proxy",)
        elif isinstance(item, Tensor):
            if (attributes := attributes_of(item)) and id(item) not in self.slots:
                self._attributes(side_effects.Attributes(attributes, path), type(item))
            token = "tensor", self._slot(item), type(item)
        elif item is MISSING:
            token = ("nothing",)
        elif (token := scalar_token(item)) is not None:
            pass
        elif isinstance(item, tuple):
            token = type(item), len(item)
            self._queue += [(f"{path}[{index}]", part, name) for index, part in enumerate(item)]
        else:
            self._names[id(item)].add(name)
            if id(item) in self.numbers:
                token = "object", self.numbers[id(item)]
            else:
                self.numbers[id(item)] = len(self.objects)
                self.objects.append(item)
                token = type(item), self._enter(path, item)
        self.facts.append((path, token))

    def _reached(self, path: str, item: Any, state: Opaque | None = None) -> Reached:
        return Reached(item, path, self._names[id(item)], state)

    def _guard_identity(self, path: str, read: Callable[[], Any], name: str | None = None) -> None:
        self.by_identity.append(GuardedValue(read, value := read(), False))
        self._queue.append((path, value, name))

    def _enter(self, path: str, item: Any) -> Any:
        """Queue what `item` holds, and return what else tells it from others of its type."""
        kind = type(item)
        if isinstance(item, FunctionType):
            return self._function(item)
        if isinstance(item, Wrapper):
            self._queue.append((path, item.__wrapped__))
        elif isinstance(item, MethodType):
            self._queue += [(path or "self", item.__self__), (path, item.__func__)]
        elif isinstance(item, partial):
            if isinstance(item.func, BuiltinMethodType) and not purity.is_pure(item.func):  # No hook sees that call.
                self.extensions.append(self._reached(path, item))
            self._queue += [(path, item.func), (f"{path}.args", item.args), (f"{path}.keywords", item.keywords)]
        elif isinstance(item, staticmethod | classmethod):
            self._queue.append((path, item.__func__))
        elif isinstance(item, property):
            self._queue.append((path, (item.fget, item.fset)))
        elif isinstance(item, cached_property):
            self._queue.append((path, item.func))
        elif isinstance(item, BuiltinMethodType | MethodWrapperType) or kind.__name__ == "cython_function_or_method":
            if purity.is_extension(item):
                self.extensions.append(self._reached(path, item))
            self._queue.append((path, getattr(item, "__self__", None)))  # Such as a list, behind its `append`.
            return item.__qualname__
        elif isinstance(item, ModuleType):
            self._module(item)
            return self._identity(item)
        elif isinstance(item, type):
            self._class(item)
            return self._identity(item)
        elif isinstance(item, np.ndarray):
            return self._array(path, item)
        elif isinstance(item, set):
            restore = partial(_refill, item)
            self.opaque.append(Opaque(path, "Change the set outside the step.", item.copy, restore))
            return self._guard_equality(partial(frozenset, item))
        elif isinstance(item, weakref.ref):
            self._guard_identity(f"{path}()", partial(weakref.ref.__call__, item))
            if isinstance(item, weakref.WeakMethod):
                self._queue.append((path, item._func_ref))  # type: ignore[attr-defined]
        elif isinstance(item, attrgetter | methodcaller):
            self._relevance.reflect(True)
            return repr(item)
        elif isinstance(item, ContextVar):
            return self._context_variable(path, item)
        elif kind is _CACHED_FUNCTION:
            return self._cached_function(path, item)
        elif item is os.environ or purity.is_output(kind):  # The watcher guards the variables that are read.
            return self._identity(item)
        else:
            return self._instance(path or kind.__name__, item)
        return None

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, function.__globals__.get("__name__")
        found, name = referenced_names(code), code.co_qualname
        if not is_library(module):
            self._user_names.update(found.names)
            self.codes.update(map(id, found.codes))
            self._relevance.refer_to(Reference.AS_DATA_BY_USER, found.data)
            self._relevance.reflect(found.reflects)
            source = self._globals_of(function.__globals__, "")
            for each in found.globals:
                self._follow(source, each, False)
            self._imports(function)
            for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, attribute) and not is_installed(code):  # Reloading a module may replace them.
                    self._guard_identity(f"{name}.{attribute}", partial(getattr, function, attribute))
            if function.__dict__:
                self._attributes(side_effects.Attributes(function.__dict__, name), FunctionType)
        elif package_of(module) == "corundum":  # A layer may hand itself to a helper that reads its settings.
            helpers = (function.__globals__.get(each) for each in found.globals)
            self._queue += [(name, x) for x in helpers if isinstance(x, FunctionType) and x.__module__ == module]
        if package_of(module) == "corundum" or not is_library(module):
            self._relevance.refer_to(Reference.ANY, found.names)
            self._relevance.refer_to(Reference.AS_DATA, found.data)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if module == "functools" and "cache" in variable:  # That of `singledispatch`, which changes no result.
                continue
            if id(cell) not in self.numbers:
                self.numbers[id(cell)] = len(self.objects)
                self.objects.append(cell)
                self._follow(self._track(side_effects.ClosureCell(cell, variable)), None, False)
            self.facts.append((variable, ("variable", self.numbers[id(cell)])))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._queue.append((f"the defaults of {name}", defaults))
        return self._identity(code), bool(function.__dict__)

    def _imports(self, function: FunctionType) -> None:
        found, own = referenced_names(function.__code__), not is_installed(function.__code__)
        modules = []
        for name in found.imports:
            with suppress(ImportError):
                modules += [resolve_name(name, function.__globals__.get("__package__")), name.partition(".")[0]]
        if own and ("modules" in found.data or not {"import_module", "__import__"}.isdisjoint(found.names)):
            modules += [name for name in found.data if name in sys.modules]
            modules += [function.__module__] * ("__name__" in found.globals)
        for name in dict.fromkeys(filter(None, modules)):
            if is_library(name):
                self._libraries.add(name)
            elif own:
                self._guard_identity(name, partial(sys.modules.get, name))

    def _globals_of(self, namespace: dict[str, Any], path: str) -> side_effects.Globals:
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = source = side_effects.Globals(namespace, path)
            self._track(source)
        return self._globals[id(namespace)]

    def _module(self, module: ModuleType) -> None:
        if is_library(module.__name__):
            self._libraries.add(module.__name__)
            return
        source = self._globals_of(vars(module), module.__name__)
        self._guard_equality(vars(module).__len__)
        for name, value in list(vars(module).items()):
            if not name.startswith("__"):
                self._relevance.follow_constant(source, name, value)

    def _class(self, kind: type) -> None:
        if is_library(kind.__module__) and (package_of(kind.__module__) != "corundum" or issubclass(kind, Tensor)):
            return
        self._queue += [(base.__name__, base) for base in kind.__bases__]
        source = side_effects.ClassAttributes(kind, kind.__name__)
        if kind is Function:  # The tape calls it, unseen.
            self._relevance.refer_to(Reference.ANY, ["backward"])
        if is_library(kind.__module__):
            self._relevance.ours.add(source)
        else:
            self._track(source, kind)
            self._guard_equality(partial(len, vars(kind)))
        for name, value in vars(kind).items():
            if not name.startswith("__"):
                self._relevance.follow_constant(source, name, value)
            elif isinstance(value, FunctionType) and not _OUTSIDE_STEPS.fullmatch(name):
                self._follow(source, name, False)

    def _array(self, path: str, array: Any) -> Any:
        advice = "Keep that state in a tensor."
        if array.dtype.hasobject:
            self.objects.append(items := tuple(array.flat))  # Its bytes are their addresses, so they have to live.
            self._queue.append((path, items))
            self.opaque.append(Opaque(path, advice, array.tobytes))
            self._guard_equality(array.tobytes)
            return array.shape, array.dtype
        if array.nbytes > SMALL_ARRAY:
            self.opaque.append(Opaque(path, advice, partial(side_effects.checksum, array)))
            self.buffers.append(self._reached(path, array))
            return self._identity(array)
        self.opaque.append(Opaque(path, advice, array.copy, partial(np.copyto, array)))
        return array.shape, array.dtype, self._guard_equality(array.tobytes)

    def _context_variable(self, path: str, variable: ContextVar[Any]) -> Any:
        self._guard_identity(path, read := partial(variable.get, MISSING))
        with suppress(LookupError):
            self._queue.append((path, variable.get()))  # Its default, if it is not set.
        self.opaque.append(Opaque(path, "Reset the variable before the step ends.", lambda: id(read())))
        return self._identity(variable)

    def _cached_function(self, path: str, function: Any) -> Any:
        wrapped = function.__wrapped__
        if isinstance(wrapped, FunctionType) and not (is_library(wrapped.__module__) or is_installed(wrapped.__code__)):
            self.caches.append(self._reached(path, function))
            self._queue += [(f"{path}()", result) for result in native.mutable_results(function)]
        return self._identity(function)

    def _instance(self, path: str, item: Any) -> Any:
        kind, versioned = type(item), isinstance(item, Versioned)
        self._queue.append((kind.__name__, kind))
        bases, contents = [] if versioned else purity.library_classes(kind), None
        unguarded = not all(map(purity.is_self_contained, bases))
        if isinstance(item, dict | list | deque):
            self._container(path, item)
        elif issubclass(kind, UserDict | UserList):
            self._queue.append((path, item.data))
        elif issubclass(kind, ChainMap):
            self._queue.append((path, item.maps))
        elif issubclass(kind, MappingProxyType | KeysView | ValuesView | ItemsView):
            self._queue.append((path, tuple(gc.get_referents(item))))  # The only way to the mapping behind it.
        elif isinstance(item, _SYNCHRONIZATION):  # Other threads change these, so nothing may be undone or replayed.
            return self._identity(item), isinstance(item, threading.Event) and self._guard_equality(item.is_set)
        elif not versioned:
            contents = self._native_state(path, item)
            if unguarded or isinstance(item, random.Random):
                self.unguarded[id(item)] = path
        if isinstance(item, threading.local):
            self._attributes(side_effects.ThreadAttributes(item, path), kind)
        elif kind.__dictoffset__ and type(attributes := _own_dict(item)) is dict:
            source = side_effects.Attributes(attributes, path)
            if unguarded and is_library(kind.__module__):  # Its own methods, perhaps in other threads, change it.
                for name in source.contents():
                    self._relevance.follow_if_referenced(source, name, False)
            else:
                self._attributes(source, kind, every=bool(bases) and not unguarded)
        if descriptors := _slots(kind):
            slots = self._track(side_effects.Slots(item, path, descriptors), kind)
            for name in descriptors:
                self._relevance.follow_attribute(slots, name, slots.reader(name)(), False)
        # A container or a record is only its contents, so a new one with the same needs no new trace.
        plain = isinstance(item, dict | list | deque | SimpleNamespace) or is_dataclass(kind)
        return None if plain and not isinstance(item, Hyperparameters) else (self._identity(item), contents)

    def _native_state(self, path: str, item: Any) -> Any:
        """Take note of what `item` keeps outside its attributes. Gives the contents of a small buffer."""
        kind = type(item)
        if (generator := native.numpy_generator(path, item)) is not None:
            self.streams.append(self._reached(path, item, generator))
        elif issubclass(kind, Iterator | IOBase) and not isinstance(getattr(kind, "__next__", None), FunctionType):
            state = Opaque(f"the iterator {path}", _TAKE_ADVICE, partial(native.position, item))
            self.streams.append(self._reached(path, item, state))
            if isinstance(item, GeneratorType):
                self.objects.append(frame := item.gi_frame)
                self.unguarded |= {id(frame): path} if frame else {}
            for name in self._names[id(item)]:
                self._queue += [(path, inner, name) for inner in native.sources_of(item)]
        elif package_of(kind.__module__) in FRAMEWORKS and hasattr(kind, "__dlpack__"):
            self.buffers.append(self._reached(path, item))
        elif purity.is_extension(item):
            self.extensions.append(self._reached(path, item))
        elif (size := native.buffer_size(item)) is not None:
            self.opaque.append(Opaque(path, "Keep that state in a tensor.", partial(native.contents, item)))
            if size <= SMALL_ARRAY:
                return self._guard_equality(partial(native.contents, item))
            self.buffers.append(self._reached(path, item))
        return None

    def _container(self, path: str, container: Any) -> None:
        source = self._track(side_effects.container_source(container, path))
        named = isinstance(container, dict) and all(type(key) is str for key in container)
        self._guard_equality(partial(list, container.keys()) if named else container.__len__)  # Keys have an order.
        self.facts.append((f"len({path})", (int, len(container))))
        for key, value in source.contents().items():
            if isinstance(container, dict):
                self._queue.append((f"a key of {path}", key))
            if not (isinstance(container, Hyperparameters) and is_hyperparameter(value)):
                self._follow(source, key, False)

    def _attributes(self, source: Source, kind: type, every: bool = False) -> None:
        self._track(source, kind)
        if versioned := issubclass(kind, Versioned):
            self.versioned.append(source.target)
        per_thread = isinstance(source, side_effects.ThreadAttributes)
        self._guard_equality((lambda: list(source.contents())) if per_thread else source.target.__len__, versioned)
        for name, value in source.contents().items():
            if type(value) in PLAIN and getattr(kind, name, MISSING) is value:
                # As good as absent: a model that is back in training mode is like one that never left it.
                self.by_identity.append(GuardedValue(source.reader(name), value, versioned))
            elif every:
                self._follow(source, name, versioned)
            else:
                self._relevance.follow_attribute(source, name, value, versioned)

    def _track(self, source: Source, kind: type = object) -> Source:
        self.sources.append(source)
        if any(package_of(base.__module__) == "corundum" for base in kind.__mro__):
            self._relevance.ours.add(source)
        return source

    def _follow(self, source: Source, key: Any, versioned: bool) -> None:
        if (id(source), id(key) if isinstance(key, Tensor) else key) in self._followed:
            return
        self._followed.add((id(source), id(key) if isinstance(key, Tensor) else key))
        if isinstance(source, side_effects.Globals):
            source.names.append(key)
        read = source.reader(key)
        if not (isinstance(source, side_effects.ClassAttributes) and is_library(source.target.__module__)):
            if is_number(read()):
                self.number_paths.add(path := source.describe(key))
                if path in self._varying:
                    self.variables.append(Variable(path, source, key, read))
                    self.facts.append(
                        (path, ("a changing", self._guard_equality(partial(_kind_of_number, source, key))))
                    )
                    return
            self.by_identity.append(GuardedValue(read, read(), versioned))
        self._queue.append((source.describe(key), read(), source.name(key)))

    def _follow_library_state(self) -> None:
        """What is watched only if it is named: another thread may be using it, or it is rarely read."""
        if "numpy.random" in self._libraries or ("numpy" in self._libraries and "random" in self._user_names):
            self._queue.append(("`np.random`", np.random.random.__self__))  # type: ignore[attr-defined]
        for name in ("argv", "stdin") if "sys" in self._libraries else ():
            if name in self._user_names:
                self._guard_identity(f"sys.{name}", partial(getattr, sys, name), name)
        if (
            self._relevance.reflects or "hasattr" in self._user_names
        ):  # The code may ask for an attribute that is not there yet.
            for tensor in self.tensors:
                if hasattr(tensor, "__dict__"):
                    self._guard_equality(vars(tensor).__len__)


def _kind_of_number(source: Source, key: Any) -> str | None:
    with suppress(IndexError):  # The list has become shorter.
        return type(value).__name__ if is_number(value := source.reader(key)()) else None
    return None


def _own_dict(item: Any) -> Any:
    with suppress(AttributeError):  # A `TypeVar` has one that it does not show.
        return object.__getattribute__(item, "__dict__")


def _slots(kind: type) -> dict[str, Any]:
    declared = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base) and not is_library(base.__module__))
    return {name: value for each in declared for name, value in each.items() if type(value) is MemberDescriptorType}


def _refill(target: set[Any], contents: set[Any]) -> None:
    target.clear()
    target.update(contents)
