"""From IR to object code, and from object code to an address. LLVM loads on first use, to keep imports quick.

Any thread may call these functions. They take turns, except to optimise and to emit object code, which takes nearly all
the time. LLVM allows that for modules in contexts of their own, each with its own target machine.
"""

import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from corundum.backends.dsl.caches import cache_sizes
from corundum.backends.dsl.target import Target
from corundum.ir.errors import DeviceError
from corundum.llvm_lock import LLVM_LOCK, also_hold_across_forks

FUNCTIONS_PER_ENGINE = 32
"""LLVM frees code only with the engine that loaded it, and an engine takes the memory and time of several kernels."""

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _exclusive(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        with LLVM_LOCK:
            return function(*arguments, **keywords)

    return call


class _Compiler:
    """What one thread needs to make object code while others do."""

    def __init__(self) -> None:
        self.lock, self.machine = threading.Lock(), cache(_exclusive(_new_machine))
        also_hold_across_forks(self.lock)


_idle_compilers: list[_Compiler] = []
_in_use = threading.local()


class _OwnOrShared:
    """In place of llvmlite's one lock, for a long call. Its other users, such as Numba, still take that lock."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared

    def __enter__(self) -> None:
        getattr(_in_use, "lock", self._shared).__enter__()

    def __exit__(self, *_: object) -> None:
        getattr(_in_use, "lock", self._shared).__exit__(None, None, None)


@cache
@_exclusive
def _binding() -> Any:
    from llvmlite import binding  # noqa: PLC0415

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    also_hold_across_forks(binding.ffi.lib._lock)
    for call in (binding.ffi.lib.LLVMPY_RunNewModulePassManager, binding.ffi.lib.LLVMPY_TargetMachineEmitToMemory):
        call._lock = _OwnOrShared(binding.ffi.lib._lock)
    return binding


@cache
@_exclusive
def version() -> str:
    return ".".join(map(str, _binding().llvm_version_info))


@cache
@_exclusive
def host() -> Target:
    binding = _binding()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system; the CPU's name then implies its features.
        features = ""
    return replace(Target.of(binding.get_process_triple(), binding.get_host_cpu_name(), features), **cache_sizes())


def _new_machine(target: Target, linkable: bool = False) -> Any:
    if target.triple != host().triple:
        _binding().initialize_all_targets()
        _binding().initialize_all_asmprinters()
    family = _binding().Target.from_triple(target.triple)
    model = {"reloc": "pic", "codemodel": "small"} if linkable else {"jit": not target.is_gpu}
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=2, **model)


_machine = cache(_new_machine)


def _link(module: Any, library: bytes, context: Any, exported: Collection[str] = ()) -> None:
    """Add those of the library's functions that are called, or `exported`."""
    functions = _binding().parse_bitcode(library, context)
    functions.triple, functions.data_layout = module.triple, module.data_layout
    for function in functions.functions:
        if not function.is_declaration:
            function.linkage = "external" if function.name in exported else "linkonce_odr"
    module.link_in(functions)


def _parsed(source: str, target: Target, machine: Any) -> tuple[Any, Any]:
    """A module in a context of its own, so that its constants are freed with it."""
    context = _binding().create_context()
    module = _binding().parse_assembly(source, context)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    return module, context


@_exclusive
def excerpt(library: bytes, names: Collection[str], target: Target) -> bytes:
    """Bitcode with only these functions and what they need."""
    module, context = _parsed("", target, _machine(target))
    _link(module, library, context, names)
    return bytes(module.as_bitcode())


def _optimized(source: str, target: Target, machine: Any, library: bytes | None = None) -> Any:
    binding = _binding()
    module, context = _parsed(source, target, machine)
    if library is not None:
        _link(module, library, context)
    # Kernels spell out their own vectors and unrolling; more of either from LLVM only costs time.
    options = binding.create_pipeline_tuning_options(speed_level=2 if target.is_gpu else 1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's `close` finds another base class's empty `_dispose` first, and would leave 70 KB behind.
    binding.NewPassManager._dispose(passes)
    passes.detach()
    return module


def object_code(source: str, target: Target, *, linkable: bool = False) -> bytes:
    """For `load`; or if `linkable`, position-independent code for a library."""
    with LLVM_LOCK:
        compiler = _idle_compilers.pop() if _idle_compilers else _Compiler()
    try:
        _in_use.lock, machine = compiler.lock, compiler.machine(target, linkable)
        return bytes(machine.emit_object(_optimized(source, target, machine)))
    finally:
        vars(_in_use).clear()
        _idle_compilers.append(compiler)


@_exclusive
def assembly(source: str, target: Target, library: bytes | None = None) -> str:
    """`library` is bitcode that defines the functions that the source calls."""
    return str(_machine(target).emit_assembly(_optimized(source, target, _machine(target), library)))


@dataclass(frozen=True, eq=False)
class Function:
    """Machine code that stays at its address for as long as this object lives."""

    address: int
    engine: object


class _Engine:
    def __init__(self) -> None:
        self._jit = _binding().create_mcjit_compiler(_binding().parse_assembly(""), _new_machine(host()))
        self.functions: WeakSet[Function] = WeakSet()
        self.room = FUNCTIONS_PER_ENGINE

    def load(self, code: bytes, name: str) -> Function:
        self._jit.add_object_file(_binding().ObjectFileRef.from_data(code))
        self._jit.finalize_object()
        function = Function(self._jit.get_function_address(name), self)
        self.functions.add(function)
        self.room -= 1
        return function


_engines: list[_Engine] = []


@_exclusive
def load(code: bytes, name: str) -> Function:
    """The function `name` of this object code."""
    try:
        _binding().check_jit_execution()  # The engine would not report this, and the first call would crash.
    except OSError as error:
        raise DeviceError(
            f"This process may not make memory executable ({os.strerror(error.errno or 0)}), and corundum runs code "
            "that it generates. Lift the rule that forbids it, such as systemd's MemoryDenyWriteExecute, SELinux's "
            "execmem or macOS's hardened runtime."
        ) from None
    if not (_engines and _engines[-1].room):
        _engines[:] = [*(engine for engine in _engines if engine.functions), _Engine()]
    return _engines[-1].load(code, name)
