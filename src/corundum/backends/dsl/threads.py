"""A kernel for an NVIDIA GPU: the code of one thread, in one of many blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from corundum.backends.dsl import functions
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register, join
from corundum.ir.dtypes import DType, float32, int64, is_floating, uint32, uint64

THREADS, WARP, VECTOR_BYTES = 256, 32, 16
"""The threads in every block and in a warp, and the widest load."""
GPU = Target("PTX", VECTOR_BYTES, 64, "nvptx64-nvidia-cuda", "sm_75", "+ptx81")
"""The driver compiles this PTX for any later GPU. Version 8.1 allows 32 kB of parameters."""
LIBRARY_PREFIX = "__nv_"
"""Of the functions in NVIDIA's libdevice."""

_INSTRUCTIONS = ("ceil", "copysign", "floor", "rint", "sqrt", "trunc")
_SHARED_WITH_CPU = ("erf", "exp", "expm1", "lrint", "nextafter", "normcdf", "normpdf", "sigmoid", "tanh")
"""Linking libdevice takes longer than all the rest of compiling, so the commonest functions do without."""


class Threads(Kernel):
    """The builder of a GPU kernel, whose one parameter is an array of `words` int64s.

    Contiguous vectors must be aligned. All the threads of a block must reach each `barrier` and `combine`.
    """

    def __init__(self) -> None:
        super().__init__(GPU)
        self.huge, self.words, self._shared_bytes = False, 0, 0
        self.thread, self.block = self._register("tid"), self._register("ctaid")

    def _register(self, name: str) -> Register:
        return Register(self, uint32, 1, self.invoke("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x", [])).astype(int64)

    def source(self, name: str) -> str:
        memory = f"@shared = internal addrspace(3) global [{self._shared_bytes} x i8] undef, align {VECTOR_BYTES}"
        table = f"ptr byval([{self.words} x i64]) align 8 %words"
        head = f'define ptx_kernel void @{name}({table}) nounwind "nvvm.maxntid"="{THREADS}" {{'
        declarations = [*self._declarations.values(), *[memory] * bool(self._shared_bytes)]
        return "\n".join([*declarations, head, "entry:", *self._slots, *self._lines, "ret void", "}"])

    def word(self, number: Index, dtype: DType | None = None) -> Any:
        """One of the words that are its parameter: a pointer to that dtype, or with None an int64."""
        name = f"%word{next(self._names)}"
        self.perform(f"{name} = getelementptr i64, ptr %words, {self.index(number)}")
        text = self.emit(f"load {'i64' if dtype is None else 'ptr'}, ptr {name}")
        return Register(self, int64, 1, text) if dtype is None else Pointer(self, dtype, text)

    def leave(self, result: Any = 0) -> None:
        self.perform(f"ret void\n{self._label()}:")

    def counter(self, number: Register) -> Register:
        """The same position, which LLVM now knows to be small, unless the kernel is `huge`."""
        return number if self.huge else number & (2**31 - 1)

    def invoke(self, result: str, function: str, arguments: Sequence[str]) -> str:
        return super().invoke(
            result, function if function.startswith("llvm.") else LIBRARY_PREFIX + function, arguments
        )

    def function(self, name: str, x: Register, *others: Register) -> Register:
        if name in _INSTRUCTIONS:
            return x.intrinsic(name, *others)
        if name in _SHARED_WITH_CPU:
            return functions.function(name, x, *others)
        name += "f" * (x.dtype == float32)
        lanes = zip(*(operand.split() for operand in (x, *others)), strict=True)
        return join(
            [Register(self, x.dtype, 1, self.invoke(each[0].type, name, list(map(str, each)))) for each in lanes]
        )

    def shared(self, dtype: DType, count: int) -> Pointer:
        """The start of the block's shared memory."""
        self._shared_bytes = max(self._shared_bytes, count * dtype.itemsize)
        return Pointer(self, dtype, self.emit("addrspacecast ptr addrspace(3) @shared to ptr"))

    def update_atomically(self, operation: str, at: Pointer, operand: Register) -> None:
        """One of LLVM's `atomicrmw` operations, which orders nothing else."""
        self.emit(f"atomicrmw {operation} ptr {at.text}, {operand} monotonic, align {at.dtype.itemsize}")

    def barrier(self) -> None:
        # LLVM 21 renamed this, and reads the old name as the new.
        self.invoke("void", "llvm.nvvm.barrier0", [])

    def _shuffle_xor(self, x: Register, mask: int) -> Register:
        """A butterfly shuffle: `x` from the lane of this warp whose number differs in the bits of `mask`."""

        def swap(word: Register) -> Register:
            arguments = ["i32 -1", str(word), f"i32 {mask}", f"i32 {WARP - 1}"]
            return Register(self, uint32, 1, self.invoke("i32", "llvm.nvvm.shfl.sync.bfly.i32", arguments))

        if x.dtype.itemsize < 8:
            return (
                swap(x.bits_as(uint32)).bits_as(x.dtype)
                if is_floating(x.dtype)
                else swap(x.astype(uint32)).astype(x.dtype)
            )
        bits = x.bits_as(uint64)
        low, high = (swap(half.astype(uint32)).astype(uint64) for half in (bits, bits >> 32))
        return (high << 32 | low).bits_as(x.dtype)

    def combine(self, x: Register, formula: Callable[[Any, Any], Any], team: int, spacing: int = 1) -> Register:
        """All-reduce `x` over a team of threads, in a fixed order.

        A team is `team` threads, `spacing` apart. Both are powers of two.
        """
        while team > 1 and spacing < WARP:
            x = formula(x, join([self._shuffle_xor(lane, spacing) for lane in x.split()]))
            team, spacing = team // 2, spacing * 2
        if team == 1:
            return x
        shared_memory, first = self.shared(x.dtype, THREADS * x.lanes), self.thread & ~((team - 1) * spacing)
        shared_memory.store(self.thread * x.lanes, x)
        self.barrier()
        x = shared_memory.load(first * x.lanes, x.lanes)
        for member in range(1, team):
            x = formula(x, shared_memory.load((first + member * spacing) * x.lanes, x.lanes))
        self.barrier()  # Before the shared memory is used again.
        return x
