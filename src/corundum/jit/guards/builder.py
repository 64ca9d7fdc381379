"""A walk over everything that a function can reach, which finds what its trace may have depended on."""

import enum
import gc
import random
import re
import sys
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from dataclasses import is_dataclass
from functools import cached_property, partial
from io import IOBase
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from corundum.jit import side_effects
from corundum.jit.guards.bytecode import is_foreign, referenced_names
from corundum.jit.hyperparameters import Hyperparameters, is_hyperparameter
from corundum.jit.side_effects import MISSING, Opaque, Source
from corundum.jit.versioned import Versioned, Wrapper
from corundum.libraries import is_library, package_of
from corundum.tensor.function import Function
from corundum.tensor.tensor import Tensor

SMALL_ARRAY = 1 << 20
"""Bytes up to which a reachable array is compared on every call, however the function uses it."""

_PLAIN = frozenset([type(None), bool, int, str, bytes, range, type(...)])
_BY_VALUE = (int, str, enum.Enum, np.dtype, PurePath, frozenset)
# Special methods count without being named, except these, which a step is unlikely to call.
_OUTSIDE_STEPS = re.compile("__(init|post_init|new|del|repr|str|eq|hash|[gs]etstate|reduce|(deep)?copy)__")


def scalar_token(value: Any) -> Any:
    """What stands for `value` in a key, if it is compared by value, and otherwise None. 1, 1.0 and True differ."""
    if type(value) in _PLAIN or isinstance(value, _BY_VALUE):
        return type(value), value
    if isinstance(value, float | complex | np.generic | slice):
        return type(value), repr(value)  # As text, NaN equals itself and the two zeros differ.
    return None


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """What a user has put on a parameter, such as a factor for its learning rate."""
    return getattr(tensor, "__dict__", {})


class _Reference(enum.Enum):
    """What it takes for an attribute to count. `optimizer.step()` is no reason to guard a counter called `step`."""

    ANY = enum.auto()  # For something to call.
    AS_DATA = enum.auto()  # For data in an object of one of our classes, which our code may read.
    AS_DATA_BY_USER = enum.auto()


class GuardedValue(NamedTuple):
    read: Callable[[], Any]
    value: Any
    versioned: bool


class GuardBuilder:
    """`facts` are equal for two surveys if a trace made under one holds under the other, given their `tensors`.

    An object's attribute counts if code that was reached mentions its name, so a log that only other code touches
    does not. Tensors and modules always count, because a module finds its parameters without naming them.
    """

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        self.facts: list[tuple[str, Any]] = []
        self.tensors: list[Tensor] = []
        self.slots: dict[int, int] = {}
        self.aliased: set[int] = set()
        """The slots of tensors that were reached more than once."""
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.anchors: list[Callable[[], Any]] = []
        """References to the objects that the facts know by their ids."""
        self.sources: list[Source] = []
        self.places: list[GuardedValue] = []
        self.measures: list[GuardedValue] = []
        """Like `side_effects`, but compared by equality: lengths, and the contents of sets and small arrays."""
        self.opaque: list[Opaque] = []
        self.consumed: str | None = None
        """The path of an iterator that the function may advance."""

        self._mentioned: set[tuple[_Reference, str]] = set()
        self._ours: set[Source] = set()
        self._user_names: set[str] = set()
        self._reflects = self._advances = False
        self._unmentioned: defaultdict[tuple[_Reference, str], list[tuple[Source, bool]]] = defaultdict(list)
        self._unreflected: list[tuple[Source, str, bool]] = []
        self._followed: set[tuple[int, Any]] = set()
        self._globals: dict[int, side_effects.Globals] = {}
        self._libraries: dict[str, ModuleType] = {}
        self._iterators: list[str] = []
        self._queue = deque([("", function), *((type(argument).__name__, argument) for argument in arguments)])
        while self._queue:
            self._visit(*self._queue.popleft())
        self._find_hidden_state()

    def _visit(self, path: str, item: Any) -> None:
        if isinstance(item, Tensor):
            if (attributes := attributes_of(item)) and id(item) not in self.slots:
                self._attributes(side_effects.Attributes(attributes, path), type(item))
            token: Any = "tensor", self._slot(item), type(item)
        elif item is MISSING:
            token = ("nothing",)
        elif (token := scalar_token(item)) is not None:
            pass
        elif isinstance(item, tuple):
            token = type(item), len(item)
            self._queue += [(f"{path}[{index}]", part) for index, part in enumerate(item)]
        elif id(item) in self.numbers:
            token = "object", self.numbers[id(item)]
        else:
            self.numbers[id(item)] = len(self.objects)
            self.objects.append(item)
            token = type(item), self._enter(path, item)
        self.facts.append((path, token))

    def _slot(self, tensor: Tensor) -> int:
        slot = self.slots.setdefault(id(tensor), len(self.tensors))
        if slot < len(self.tensors):
            self.aliased.add(slot)
        else:
            self.tensors.append(tensor)
        return slot

    def _identity(self, item: Any) -> int:
        try:
            self.anchors.append(weakref.ref(item))
        except TypeError:
            self.anchors.append(lambda: item)
        return id(item)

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
            self._queue += [(path, item.func), (f"{path}.args", item.args), (f"{path}.keywords", item.keywords)]
        elif isinstance(item, staticmethod | classmethod):
            self._queue.append((path, item.__func__))
        elif isinstance(item, property):
            self._queue.append((path, (item.fget, item.fset)))
        elif isinstance(item, cached_property):
            self._queue.append((path, item.func))
        elif isinstance(item, BuiltinMethodType) or kind.__name__ == "cython_function_or_method":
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
            self.measures.append(GuardedValue(partial(frozenset, item), frozenset(item), False))
            restore = partial(_refill, item)
            self.opaque.append(Opaque(path, "Change the set outside the step.", item.copy, restore))
            return frozenset(item)
        else:
            return self._instance(path or kind.__name__, item)
        return None

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, function.__globals__.get("__name__")
        found, name = referenced_names(code), code.co_qualname
        if not is_library(module):
            self._user_names.update(found.names)
            self._advances |= "next" in found.names and not is_foreign(function)
            self._mention(_Reference.AS_DATA_BY_USER, found.data)
            self._reflect(found.reflects)
            source = self._globals_of(function.__globals__, "")
            for each in found.globals:
                self._follow(source, each, False)
            if function.__dict__:
                self._attributes(side_effects.Attributes(function.__dict__, name), FunctionType)
        elif package_of(module) == "corundum":  # A layer may hand itself to a helper that reads its settings.
            helpers = (function.__globals__.get(each) for each in found.globals)
            self._queue += [(name, x) for x in helpers if isinstance(x, FunctionType) and x.__module__ == module]
        if package_of(module) == "corundum" or not is_library(module):
            self._mention(_Reference.ANY, found.names)
            self._mention(_Reference.AS_DATA, found.data)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.numbers:
                self.numbers[id(cell)] = len(self.objects)
                self.objects.append(cell)
                self._follow(self._track(side_effects.ClosureCell(cell, variable)), None, False)
            self.facts.append((variable, ("variable", self.numbers[id(cell)])))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._queue.append((f"the defaults of {name}", defaults))
        return self._identity(code), bool(function.__dict__)

    def _globals_of(self, namespace: dict[str, Any], path: str) -> side_effects.Globals:
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = source = side_effects.Globals(namespace, path)
            self._track(source)
        return self._globals[id(namespace)]

    def _module(self, module: ModuleType) -> None:
        if is_library(module.__name__):
            self._libraries[module.__name__] = module
            return
        source = self._globals_of(vars(module), module.__name__)
        for name in list(vars(module)):
            if not name.startswith("__"):
                self._follow_if_mentioned(source, name, False)

    def _class(self, kind: type) -> None:
        if is_library(kind.__module__) and (package_of(kind.__module__) != "corundum" or issubclass(kind, Tensor)):
            return
        self._queue += [(base.__name__, base) for base in kind.__bases__]
        source = side_effects.ClassAttributes(kind, kind.__name__)
        if kind is Function:  # The tape calls it, unseen.
            self._mention(_Reference.ANY, ["backward"])
        if is_library(kind.__module__):
            self._ours.add(source)
        else:
            self._track(source, kind)
            self.measures.append(GuardedValue(partial(len, vars(kind)), len(vars(kind)), False))
        for name, value in vars(kind).items():
            if not name.startswith("__"):
                self._follow_if_mentioned(source, name, False)
            elif isinstance(value, FunctionType) and not _OUTSIDE_STEPS.fullmatch(name):
                self._follow(source, name, False)

    def _array(self, path: str, array: Any) -> Any:
        if array.dtype.hasobject:
            return self._identity(array)
        advice = "Keep that state in a tensor."
        if array.nbytes > SMALL_ARRAY:
            self.opaque.append(Opaque(path, advice, partial(side_effects.checksum, array)))
            return self._identity(array)
        self.measures.append(GuardedValue(array.tobytes, array.tobytes(), False))
        self.opaque.append(Opaque(path, advice, array.copy, partial(np.copyto, array)))
        return array.shape, array.dtype, array.tobytes()

    def _instance(self, path: str, item: Any) -> Any:
        kind, versioned = type(item), isinstance(item, Versioned)
        self._queue.append((kind.__name__, kind))
        if isinstance(item, dict | list | deque):
            self._container(path, item)
        elif isinstance(item, UserDict | UserList):
            self._queue.append((path, item.data))
        elif isinstance(item, ChainMap):
            self._queue.append((path, item.maps))
        elif isinstance(item, MappingProxyType | KeysView | ValuesView | ItemsView):
            self._queue.append((path, tuple(gc.get_referents(item))))  # The only way to the mapping behind it.
        elif (generator := _random_generator(path, item)) is not None:
            self.opaque.append(generator)
        elif isinstance(item, Iterator) and not isinstance(item, IOBase):
            self._iterators.append(path)
        if kind.__dictoffset__ and type(attributes := object.__getattribute__(item, "__dict__")) is dict:
            self._attributes(side_effects.Attributes(attributes, path), kind)
        if descriptors := _slots(kind):
            source = self._track(side_effects.Slots(item, path, descriptors), kind)
            for name in descriptors:
                self._follow_attribute(source, name, source.reader(name)(), versioned)
        # A container or a record is only its contents, so a new one with the same needs no new trace.
        plain = isinstance(item, dict | list | deque | SimpleNamespace) or is_dataclass(kind)
        return None if plain and not isinstance(item, Hyperparameters) else self._identity(item)

    def _container(self, path: str, container: Any) -> None:
        source = self._track(side_effects.container_source(container, path))
        named = isinstance(container, dict) and all(type(key) is str for key in container)
        gauge = partial(list, container.keys()) if named else container.__len__  # Keys can change places, too.
        self.measures.append(GuardedValue(gauge, gauge(), False))
        self.facts.append((f"len({path})", (int, len(container))))
        for key, value in source.contents().items():
            if isinstance(container, dict):
                self._queue.append((f"a key of {path}", key))
            if not (isinstance(container, Hyperparameters) and is_hyperparameter(value)):
                self._follow(source, key, False)

    def _attributes(self, source: side_effects.Attributes, kind: type) -> None:
        versioned = issubclass(kind, Versioned)
        self._track(source, kind)
        self.measures.append(GuardedValue(source.target.__len__, len(source.target), versioned))
        for name, value in source.contents().items():
            if type(value) in _PLAIN and getattr(kind, name, MISSING) is value:
                # As good as absent: a model that is back in training mode is like one that never left it.
                self.places.append(GuardedValue(source.reader(name), value, versioned))
            else:
                self._follow_attribute(source, name, value, versioned)

    def _follow_attribute(self, source: Source, name: str, value: Any, versioned: bool) -> None:
        # In a module, None may keep the place of a parameter or a layer to come.
        if self._reflects or isinstance(value, Tensor | Versioned | Wrapper) or (versioned and value is None):
            self._follow(source, name, versioned)
        else:
            self._unreflected.append((source, name, versioned))
            self._follow_if_mentioned(source, name, versioned)

    def _follow_if_mentioned(self, source: Source, name: str, versioned: bool) -> None:
        value = source.reader(name)()
        if callable(value) or hasattr(type(value), "__get__"):
            needed = _Reference.ANY
        else:
            needed = _Reference.AS_DATA if source in self._ours else _Reference.AS_DATA_BY_USER
        if (needed, name) in self._mentioned:
            self._follow(source, name, versioned)
        else:
            self._unmentioned[needed, name].append((source, versioned))

    def _mention(self, how: _Reference, names: Sequence[str]) -> None:
        for name in names:
            self._mentioned.add((how, name))
            for source, versioned in self._unmentioned.pop((how, name), ()):
                self._follow(source, name, versioned)

    def _reflect(self, reflects: bool) -> None:
        if reflects and not self._reflects:
            self._reflects = True
            for place in self._unreflected:
                self._follow(*place)

    def _track(self, source: Source, kind: type = object) -> Source:
        self.sources.append(source)
        if any(package_of(base.__module__) == "corundum" for base in kind.__mro__):
            self._ours.add(source)
        return source

    def _follow(self, source: Source, key: Any, versioned: bool) -> None:
        if (id(source), id(key) if isinstance(key, Tensor) else key) in self._followed:
            return
        self._followed.add((id(source), id(key) if isinstance(key, Tensor) else key))
        if isinstance(source, side_effects.Globals):
            source.names.append(key)
        read = source.reader(key)
        if not (isinstance(source, side_effects.ClassAttributes) and is_library(source.target.__module__)):
            self.places.append(GuardedValue(read, read(), versioned))
        self._queue.append((source.describe(key), read()))

    def _find_hidden_state(self) -> None:
        """The generators behind `random` and `np.random`, watched only if named: another thread may be using them."""
        if "random" in self._libraries:
            self._visit("Python's `random`", random.random.__self__)  # type: ignore[attr-defined]
        if "numpy.random" in self._libraries or ("numpy" in self._libraries and "random" in self._user_names):
            self._visit("`np.random`", np.random.random.__self__)  # type: ignore[attr-defined]
        if self._iterators and self._advances:
            self.consumed = self._iterators[0]


def _slots(kind: type) -> dict[str, Any]:
    declared = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base) and not is_library(base.__module__))
    return {name: value for each in declared for name, value in each.items() if type(value) is MemberDescriptorType}


def _refill(target: set[Any], contents: set[Any]) -> None:
    target.clear()
    target.update(contents)


def _random_generator(path: str, item: Any) -> Opaque | None:
    name, advice = f"the random state of {path}", "Draw from corundum.random, or pass the numbers in as an argument."
    if isinstance(item, random.Random) and not isinstance(item, random.SystemRandom):
        return Opaque(name, advice, item.getstate, item.setstate)
    if "numpy.random" not in sys.modules:  # It is slow to import, and until then there is no generator of its kind.
        return None
    if isinstance(item, np.random.RandomState):
        return Opaque(name, advice, partial(item.get_state, legacy=False), item.set_state)
    if isinstance(item, np.random.Generator):
        bits = item.bit_generator
        return Opaque(name, advice, partial(getattr, bits, "state"), partial(setattr, bits, "state"))
    return None
