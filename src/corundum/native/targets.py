"""The CPUs that a library can have code for, and the code that asks a CPU what it has."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import and_

from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Register
from corundum.ir.dtypes import bool_, int64, uint32

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

_CPUID = {
    (1, 0, "ecx"): {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "crc32": 20}
    | {"movbe": 22, "popcnt": 23, "xsave": 26, "avx": 28, "f16c": 29},
    (7, 0, "ebx"): {"bmi": 3, "avx2": 5, "bmi2": 8}
    | {"avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, "ecx"): {"avx512vnni": 11},
    (7, 1, "eax"): {"avxvnni": 4},
    (0x8000_0001, 0, "ecx"): {"sahf": 0, "lzcnt": 5},
}
"""For a leaf, a subleaf and a register, the bit of each feature, under LLVM's name for it."""
_SAVED_STATE = {"avx": 0b110, "avx512f": 0b1110_0110}
"""The registers that the operating system must save too, as bits of XCR0."""
_OSXSAVE = 1 << 27
_HWCAP = {16: {"fp-armv8": 0, "neon": 1, "dotprod": 20}, 26: {"i8mm": 13, "bf16": 14}}
"""The same for Linux's AT_HWCAP and AT_HWCAP2."""

# All that the x86-64 psABI's levels 3 and 4 add to the baseline, and so all that LLVM may use for those "CPUs".
_V3 = "sse3 ssse3 sse4.1 sse4.2 crc32 popcnt cx16 sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"


def _target(triple: str, cpu: str, features: str) -> Target:
    return Target.of(triple, cpu, ",".join(f"+{feature}" for feature in features.split()))


TARGETS = {
    "avx512-vnni": _target(_X86, "x86-64-v4", f"{_V4} avx512vnni"),
    "avx512": _target(_X86, "x86-64-v4", _V4),
    "avx2-vnni": _target(_X86, "x86-64-v3", f"{_V3} avxvnni"),
    "avx2": _target(_X86, "x86-64-v3", _V3),
    "aarch64-i8mm": _target(_ARM, "generic", "fp-armv8 neon dotprod i8mm"),
    "aarch64-dotprod": _target(_ARM, "generic", "fp-armv8 neon dotprod"),
    "aarch64": _target(_ARM, "generic", "fp-armv8 neon"),
}
"""A library takes the first of its own that the CPU can run."""
_EXTENDED = {"avx512": "avx512-vnni", "avx2": "avx2-vnni", "aarch64": "aarch64-dotprod"}


def choose_targets(names: str | Sequence[str] | None) -> dict[str, Target]:
    if names is None:
        names = ["aarch64"] if llvm.host().is_arm else ["avx512", "avx2"]
    wanted = {names} if isinstance(names, str) else set(names)
    if not wanted or not wanted <= TARGETS.keys():
        raise ValueError(f"export: the targets are {', '.join(TARGETS)}, not {names!r}.")
    if len({TARGETS[name].triple for name in wanted}) > 1:
        raise ValueError("export: a library is for x86-64 or for aarch64, not for both.")
    return {name: target for name, target in TARGETS.items() if name in wanted}


def with_extensions(chosen: Mapping[str, Target], kernels: Callable[[Target], object]) -> dict[str, Target]:
    """Also each target with integer dot products, where it would get other `kernels` than the one without."""
    pairs = ((base, name) for base, name in _EXTENDED.items() if base in chosen)
    return choose_targets([*chosen, *(name for base, name in pairs if kernels(TARGETS[name]) != kernels(chosen[base]))])


def baseline(target: Target) -> Target:
    """What every CPU of that architecture runs."""
    return Target.of(target.triple, "x86-64" if target.is_x86 else "generic", "")


def can_run(k: Kernel, target: Target) -> Register:
    """Whether this CPU has every feature of the target."""
    features = {feature.removeprefix("+") for feature in target.features.split(",")}
    known = {feature for bits in (_CPUID if target.is_x86 else _HWCAP).values() for feature in bits}
    assert features <= known, f"nothing tests for {features - known}"

    def has(word: Register, bits: dict[str, int]) -> Register:
        mask = sum({1 << bit for feature, bit in bits.items() if feature in features})
        return word & mask == mask

    if target.is_arm:
        return reduce(and_, (has(k.call_c("getauxval", kind), bits) for kind, bits in _HWCAP.items()))
    found = k.variable(k.constant(False, bool_))
    with k.when((_cpuid(k, 0, 0, "eax") >= 7) & (_cpuid(k, 1, 0, "ecx") & _OSXSAVE != 0)):  # Or XGETBV would trap.
        state = max(bits for feature, bits in _SAVED_STATE.items() if feature in features)
        saved = k.emit('call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)')
        found.value = Register(k, uint32, 1, saved) & state == state
        for place, bits in _CPUID.items():
            found.value &= has(_cpuid(k, *place), bits)
    return found.value


def _cpuid(k: Kernel, leaf: int, subleaf: int, register: str) -> Register:
    kind, constraints = "{i32, i32, i32, i32}", "={ax},={bx},={cx},={dx},{ax},{cx}"
    words = k.emit(f'call {kind} asm "cpuid", "{constraints}"(i32 {leaf}, i32 {subleaf})')
    word = k.emit(f"extractvalue {kind} {words}, {('eax', 'ebx', 'ecx').index(register)}")
    return Register(k, uint32, 1, word).astype(int64)
