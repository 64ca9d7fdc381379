"""Watching the calls that a function makes while it is traced, to refuse those whose answers no guard covers.

The watcher is a profile hook, which every Python has, and which leaves the trace hook to debuggers and to coverage.
It sees calls of Python's functions and of built-in ones. What it cannot see is left to `HiddenState`.
"""

import gc
import io
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from inspect import CO_GENERATOR
from types import BuiltinFunctionType, FrameType
from typing import Any

from corundum.ir.errors import TraceError
from corundum.jit.guards import call_sites, purity
from corundum.jit.guards.bytecode import is_installed
from corundum.jit.guards.hidden import FRAMEWORK_ADVICE, OUTSIDE_ADVICE, HiddenState, remoteness
from corundum.jit.guards.native import DRAW_ADVICE
from corundum.libraries import FRAMEWORKS, LOGGERS, PROGRESS_BARS, TEST_RUNNERS, is_library, package_of
from corundum.source_location import SourceLocation, user_location

_READERS = ("corundum.data", "corundum.storage")
"""The parts of corundum that read files, and so are watched as any library is."""
_WRAPPERS = ("corundum.jit.compiled", "corundum.jit.control_flow", "corundum.modes")
"""The parts that call whatever they are given."""
_EXEMPT_PACKAGES = LOGGERS | TEST_RUNNERS | {"_frozen_importlib", "bdb", "pdb"}
_EXEMPT_FUNCTIONS = frozenset(["write", "flush", "__del__", "__instancecheck__", "__subclasscheck__", "is_tensor"])
"""In code that is not the user's own. `print` may call the first two, and the garbage collector the third."""


class _Role(Enum):
    OURS = auto()
    EXEMPT = auto()  # Logging, imports and debuggers, with all that they call.
    LIBRARY = auto()
    FRAMEWORK = auto()
    USER = auto()


class _Roles(dict[Any, _Role]):
    """By the name of the module."""

    def __missing__(self, module: Any) -> _Role:
        if (package := package_of(module)) == "corundum":
            role = _Role.LIBRARY if module.startswith(_READERS) else _Role.OURS
        elif package in _EXEMPT_PACKAGES or module == "importlib._bootstrap":
            role = _Role.EXEMPT
        elif package in FRAMEWORKS:
            role = _Role.FRAMEWORK
        else:
            role = _Role.LIBRARY if is_library(module) else _Role.USER
        return self.setdefault(module, role)


_roles = _Roles()


class CallWatcher:
    def __init__(self, state: HiddenState) -> None:
        self.state = state
        self._root: FrameType | None = None
        """The frame from which the user's code was called."""
        self._exempt: FrameType | None = None
        """Nothing is watched until this frame returns."""
        self._hook: Any = None
        self._outer: Any = None
        """The profiler that was there before."""
        self._error: TraceError | None = None
        self._collecting: int | None = None
        """The thread in which the garbage collector is running the finalizers of unrelated objects."""

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `function` under the hook. A refusal is raised even if the function catches it."""
        previous, root = sys.getprofile(), self._root
        if root is None:
            self._outer, self._hook = previous, self._make_hook(previous if callable(previous) else None)
            gc.callbacks.insert(0, self._before_collection)  # Round those of other libraries, such as JAX's.
            gc.callbacks.append(self._after_collection)
        self._root = sys._getframe()
        try:
            sys.setprofile(self._hook)
            result = function(*args, **kwargs)
        except Exception:
            if self._error is None:
                raise
        finally:
            _install(previous)
            self._root = root
            if root is None:
                gc.callbacks.remove(self._before_collection)
                gc.callbacks.remove(self._after_collection)
                self._outer = self._hook = self._exempt = self._collecting = None
        if (error := self._error) is not None:
            self._error = None if root is None else error
            raise error
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For long stretches of our own code, which any hook slows. They call the user's code through `run`."""
        pauses = self._root is not None and sys.getprofile() is self._hook and not callable(self._outer)
        try:
            if pauses:
                sys.setprofile(None)
            yield
        finally:
            if pauses:
                sys.setprofile(self._hook)

    def _before_collection(self, *_: object) -> None:
        self._collecting = threading.get_ident()

    def _after_collection(self, phase: str, _: object) -> None:
        if phase == "stop":
            self._collecting = None

    def _make_hook(self, outer: Any) -> Callable[[FrameType, str, Any], None]:
        roles, ours, observe = _roles, _Role.OURS, self._observe

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if roles[frame.f_globals.get("__name__")] is not ours:
                observe(frame, event, argument)

        def both(frame: FrameType, event: str, argument: Any) -> None:
            outer(frame, event, argument)
            hook(frame, event, argument)

        return hook if outer is None else both

    def _observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._exempt is not None:
            if event == "return" and frame is self._exempt:
                self._exempt = None
        elif self.state.assumes_constant or (self._collecting and self._collecting == threading.get_ident()):
            pass
        elif event == "call":
            self._entered(frame)
        elif event == "c_call" and type(argument.__self__) not in (str, dict, list, tuple):
            self._called(frame, argument)

    def _entered(self, frame: FrameType) -> None:
        code, role, state = frame.f_code, _role(frame), self.state
        if (
            role is _Role.EXEMPT
            or id(code) in state.cached_code  # Eager code, too, would run it only once.
            or (code.co_name in _EXEMPT_FUNCTIONS and (role is not _Role.USER or is_installed(code)))
            or code.co_qualname == "finalize.__call__"  # The collector, again.
        ):
            self._exempt = frame
        elif code.co_flags & CO_GENERATOR and (path := state.unguarded.get(id(frame))) and frame.f_back:
            # An exception would end the generator, so this one is raised later.
            problem = f"takes an item from {path}, a generator that was made outside it"
            self._error = self._error or state.refusal(problem, OUTSIDE_ADVICE, self._location(frame.f_back))
        elif role is _Role.USER:
            state.note_run(frame)
        elif role is _Role.FRAMEWORK:
            self._refuse(frame, f"calls into {package_of(frame.f_globals['__name__'])}", FRAMEWORK_ADVICE)
        elif (
            "mtrand" in code.co_names or "_random_state" in code.co_names
        ):  # So SciPy falls back on NumPy's global generator.
            state.watch_global_generator()
        elif code.co_argcount and code.co_varnames[0] == "self":
            self._entered_method(frame, frame.f_locals)

    def _entered_method(self, frame: FrameType, variables: Any) -> None:
        owner, method = variables.get("self"), frame.f_code.co_name
        if type(owner) is type(os.environ):
            if method in ("__getitem__", "__iter__", "__len__") and not self._is_excused(frame):
                self.state.guard_environment(variables.get("key") if owner is os.environ else None)
        elif id(owner) in self.state.unguarded:
            self._refuse_method(frame, owner, method)
        elif frame.f_code is random.Random.seed.__code__ and variables["a"] is None:
            self._refuse(frame, "makes a generator that has no seed", DRAW_ADVICE)

    def _called(self, frame: FrameType, function: BuiltinFunctionType) -> None:
        owner = function.__self__
        if isinstance(owner, random.Random) and id(owner) in self.state.unguarded:
            self._refuse_method(frame, owner, function.__name__)
        elif (name := purity.qualified_name(function)) in purity.GUARDED_FUNCTIONS:
            asker = frame.f_back if frame.f_code is threading.current_thread.__code__ else frame
            if asker is not None and _role(asker) is _Role.USER and not is_installed(asker.f_code):
                self.state.guard_call(function)
        elif not (purity.is_pure(function) or isinstance(owner, io.StringIO | io.BytesIO)):  # Their positions tell.
            self.state.called.add(name)
            self._called_impure(frame, name)

    def _called_impure(self, frame: FrameType, name: str) -> None:
        home, _, function = name.partition(".")
        if name in ("builtins.eval", "builtins.exec", "builtins.globals"):
            if _role(frame) is _Role.USER and not is_installed(frame.f_code):  # Libraries generate code of their own.
                self._refuse(frame, f"calls {function}, which hides what it reads", "Name the variables directly.")
        elif function in ("urandom", "getrandom"):
            if not any(map(call_sites.seeds_random_state, self._stack(frame))):
                self._refuse(frame, "draws the system's entropy, as a generator with no seed does", DRAW_ADVICE)
        elif home in ("time", "datetime"):
            caller = next(self._user_frames(frame), None)
            waits = frame.f_globals["__name__"] == "threading"
            if not (waits or (caller and call_sites.is_only_printed(caller))):
                self._refuse(frame, f"reads the clock with {name}", OUTSIDE_ADVICE)
        elif not (name == "io.open" and call_sites.opens_for_writing(frame)):
            shown = function if home in ("", "builtins", "io") else name
            self._refuse(frame, f"calls {shown}", FRAMEWORK_ADVICE if home in FRAMEWORKS else OUTSIDE_ADVICE)

    def _refuse_method(self, frame: FrameType, owner: Any, method: str) -> None:
        path = self.state.unguarded[id(owner)]
        if isinstance(owner, random.Random):
            self._refuse(frame, f"draws from {path}", DRAW_ADVICE)
        else:
            self._refuse(frame, f"calls {method} of {path}, a {type(owner).__name__}", OUTSIDE_ADVICE)

    def _refuse(self, frame: FrameType, problem: str, advice: str) -> None:
        """Raise into the call, so that it is not made."""
        if not self._is_excused(frame):
            self._error = self._error or self.state.refusal(problem, advice, self._location(frame))
            raise self._error

    def _is_excused(self, innermost: FrameType) -> bool:
        """Whether this happens for the sake of a progress bar or of corundum, and not for the user's code."""
        for frame in self._stack(innermost):
            module, role = frame.f_globals.get("__name__", ""), _role(frame)
            if package_of(module) in PROGRESS_BARS or (role is _Role.OURS and not module.startswith(_WRAPPERS)):
                return True
            if package_of(module) == "corundum" or (role is _Role.USER and not is_installed(frame.f_code)):
                break
        return False

    def _stack(self, frame: FrameType | None) -> Iterator[FrameType]:
        while frame is not None and frame is not self._root:
            yield frame
            frame = frame.f_back

    def _user_frames(self, innermost: FrameType) -> Iterator[FrameType]:
        return (frame for frame in self._stack(innermost) if _role(frame) is _Role.USER)

    def _location(self, innermost: FrameType) -> SourceLocation | None:
        """The innermost line in the user's own files, or else in an installed package, or else the step's caller."""
        frame = min(self._user_frames(innermost), key=lambda each: remoteness(each.f_code), default=None)
        return user_location() if frame is None else SourceLocation(frame.f_code.co_filename, frame.f_lineno)


def _role(frame: FrameType) -> _Role:
    return _roles[frame.f_globals.get("__name__")]


def _install(profiler: Any) -> None:
    if profiler is None or callable(profiler):
        sys.setprofile(profiler)
    else:
        profiler.enable()  # cProfile, whose hook before Python 3.12 is written in C.
