"""State that the guard builder does not guard, because that would be costly or impossible.

Operators, native iterators and Cython's functions read such state without a call that the watcher sees. So when a
trace ends, the names in the code that has run decide what is guarded after all, and what is refused.
"""

import gc
import os
import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import BuiltinFunctionType, CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.errors import TraceError
from corundum.jit.guards import native, purity
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.guards.bytecode import is_installed, loaded_names, passed_globals, referenced_names
from corundum.jit.guards.findings import Reached
from corundum.jit.side_effects import MutationLog, is_same_state
from corundum.source_location import SourceLocation, user_location

OUTSIDE_ADVICE = "Do that outside the step, and pass the result in as an argument."
FRAMEWORK_ADVICE = "Write that part with corundum, or run it outside the step and pass the result in as an argument."
_CONSTANT_ADVICE = "If one answer is meant to serve every call, get it under `with corundum.assume_constant():`."

_CACHE_ENTRIES_CHECKED = 8


class Condition(NamedTuple):
    """A trace is valid only while `read()` equals `value`."""

    read: Callable[[], Any]
    value: Any
    reason: str


class HiddenState:
    def __init__(self, name: str, mutations: MutationLog) -> None:
        self.name = name
        self.unguarded: dict[int, str] = {id(random.random.__self__): "Python's `random`"}  # type: ignore[attr-defined]
        """The paths of the objects whose methods may not be called, and of generators' frames, by their ids."""
        self.cached_code: set[int] = set()
        self.discovered: list[FunctionType] = []
        """The user's functions that ran though the builder had not reached them, such as constructors."""
        self.called: set[str] = set()
        """The impure native functions whose calls the watcher has seen, and so has judged."""
        self.assumes_constant = 0
        self._passed: list[tuple[CodeType, str, int]] = []
        """Impure native functions that code uses as values, with the line. `map` would call one unseen."""
        self._mutations = mutations
        self._builders: list[GuardBuilder] = []
        self._executed: dict[int, CodeType] = {}
        self._trusted: set[int] = set()
        """The ids of the code that has a block under `assume_constant`."""
        self._streams: dict[int, tuple[Reached, Any]] = {}
        """Iterators and NumPy's generators, with their states."""
        self._advanced: list[Reached] = []
        self._conditions: dict[Any, Condition] = {}

    def include(self, builder: GuardBuilder) -> None:
        """Watch what `builder` has reached, from now on."""
        self._builders.append(builder)
        self.unguarded |= builder.unguarded
        self.cached_code |= {id(cache.item.__wrapped__.__code__) for cache in builder.caches}
        self._streams = {id(each.item): (each, each.state.save()) for each in builder.streams} | self._streams
        self._mutations.watch(builder.sources, builder.opaque)

    def note_run(self, frame: FrameType) -> None:
        """The user's code is about to run in `frame`."""
        code = frame.f_code
        if id(code) in self._executed or not self._builders:
            return
        self._executed[id(code)] = code
        if is_installed(code) or code.co_qualname.startswith("__create_fn__"):  # The latter is a dataclass's.
            return
        for names, line in passed_globals(code).items():
            if self._is_impure(found := _resolve(names, frame)):
                self._passed.append((code, purity.qualified_name(found), line))
        if not any(id(code) in builder.codes for builder in self._builders):
            functions = _functions_of(frame)
            self.discovered += functions
            self.include(GuardBuilder(None, functions))

    def _is_impure(self, item: Any) -> bool:
        return type(item) is BuiltinFunctionType and (id(item.__self__) in self.unguarded or not purity.is_pure(item))

    def guard_call(self, function: BuiltinFunctionType) -> None:
        self._conditions[function] = Condition(function, function(), f"{function.__name__}() has another answer")

    def watch_global_generator(self) -> None:
        if id(np.random.random.__self__) not in self._streams:  # type: ignore[attr-defined]
            self.include(GuardBuilder(None, (), global_generator=True))

    def guard_environment(self, variable: str | None) -> None:
        """None stands for all variables."""
        if variable is None:
            self._conditions[None] = Condition(os.environ.copy, os.environ.copy(), "the environment changed")
        elif isinstance(variable, str):
            read = partial(os.environ.get, variable)
            self._conditions[variable] = Condition(read, read(), f"the environment variable {variable} changed")

    @contextmanager
    def assuming_constant(self, code: CodeType) -> Iterator[None]:
        """For a block in `code`."""
        self._trusted.add(id(code))
        if not self.assumes_constant:
            self.rewind()
        self.assumes_constant += 1
        try:
            yield
        finally:
            self.assumes_constant -= 1
            self._streams = {key: (each, each.state.save()) for key, (each, _) in self._streams.items()}

    def rewind(self) -> None:
        """Take note of the streams that the step has advanced, and put back those that can be."""
        for stream, saved in self._streams.values():
            # What the step cannot have read was advanced by another thread.
            if self._may_have_read(stream) and not is_same_state(stream.state.save(), saved):
                self._advanced.append(stream)
                if stream.state.restore is not None:
                    stream.state.restore(saved)

    def finish(self, guard_array: Callable[[Any], None]) -> list[Condition]:
        """What the trace has to check on each call. It raises if no check would do."""
        self.rewind()
        for stream in self._advanced:
            raise self.refusal(f"advances {stream.state.path}", stream.state.advice, self._line_of(stream))
        for code, name, line in self._passed:
            if name not in self.called and id(code) not in self._trusted:
                raise self.refusal(f"passes on {name}", OUTSIDE_ADVICE, SourceLocation(code.co_filename, line))
        for builder in self._builders:
            for each in builder.extensions:
                self._refuse_if_named(each, "of a native library whose state no guard can see", OUTSIDE_ADVICE)
            for each in filter(self._may_have_read, builder.buffers):
                if isinstance(each.item, np.ndarray):
                    guard_array(each.item)
                elif (contents := native.contents(each.item)) is not None:
                    read = partial(native.contents, each.item)
                    self._conditions[id(each.item)] = Condition(read, contents, f"the contents of {each.path} changed")
                else:
                    self._refuse_if_named(each, "of another framework, whose values no guard can see", FRAMEWORK_ADVICE)
            for each in filter(self._may_have_read, builder.caches):
                table = native.cache_table(each.item)
                latest = list(islice(reversed(table.items()), _CACHE_ENTRIES_CHECKED))  # Clearing it drops them all.
                reason = f"the cache of {each.path} has lost entries"
                self._conditions[id(table)] = Condition(partial(_holds_entries, table, latest), True, reason)
        return list(self._conditions.values())

    @property
    def needs_new_guard(self) -> bool:
        """Whether the function can reach more than the builder found."""
        caches = (each for builder in self._builders for each in builder.caches)
        return bool(self.discovered) or any(native.mutable_results(each.item) for each in caches)

    def release(self) -> None:
        """Let go of the function's objects. A backward pass that is traced later is still watched."""
        self._builders, self._streams, self._advanced, self.discovered, self.unguarded = [], {}, [], [], {}

    def _refuse_if_named(self, reached: Reached, what: str, advice: str) -> None:
        for code in self._executed.values():
            if id(code) not in self._trusted and (where := _line_in(code, reached)) is not None:
                raise self.refusal(f"uses {reached.path}, a {type(reached.item).__name__} {what}", advice, where)

    def _may_have_read(self, reached: Reached) -> bool:
        return None in reached.names or any(
            referenced_names(code).reflects or _line_in(code, reached) for code in self._executed.values()
        )

    def _line_of(self, reached: Reached) -> SourceLocation | None:
        """A line of the code that has most of the names on its path."""
        reached = reached._replace(names={*reached.names, *re.findall(r"\w+", reached.path)})
        codes = sorted(self._executed.values(), key=remoteness)
        if (code := max(codes, key=lambda each: len(loaded_names(each).keys() & reached.names), default=None)) is None:
            return user_location()
        return _line_in(code, reached) or SourceLocation(code.co_filename, code.co_firstlineno)

    def refusal(self, problem: str, advice: str, where: SourceLocation | None) -> TraceError:
        first = f"{self.name} {problem}. Its blueprint would repeat the first answer on every call."
        return TraceError("\n".join([first, *([str(where)] if where else []), advice, _CONSTANT_ADVICE]))


def remoteness(code: CodeType) -> tuple[bool, bool]:
    """An error points to the user's own files rather than to an installed package or to generated code."""
    return is_installed(code), code.co_filename == "<string>"


def _resolve(names: tuple[str, ...], frame: FrameType) -> Any:
    found = frame.f_globals.get(names[0], frame.f_builtins.get(names[0]))
    for name in names[1:]:
        found = vars(found).get(name) if type(found) is ModuleType else None
    return found


def _line_in(code: CodeType, reached: Reached) -> SourceLocation | None:
    lines = loaded_names(code)
    line = min((lines[name] for name in reached.names if name and name in lines), default=None)
    return None if line is None else SourceLocation(code.co_filename, line)


def _holds_entries(table: dict[Any, Any], entries: list[tuple[Any, Any]]) -> bool:
    return all(table.get(key, table) is entry for key, entry in entries)


def _functions_of(frame: FrameType) -> list[FunctionType]:
    """A frame does not tell its function. Only a closure's variables are worth a search of the heap."""
    code = frame.f_code
    if set(code.co_freevars) <= {"__class__"}:
        return [FunctionType(code, frame.f_globals, closure=tuple(CellType() for _ in code.co_freevars))]
    return [each for each in gc.get_referrers(code) if type(each) is FunctionType]
