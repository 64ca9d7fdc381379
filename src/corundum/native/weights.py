"""The file of weights: a header, and then blocks of bytes in the very form that kernels read.

All that says where the blocks are is in the library, so nothing in the file is parsed. A block that several plans or
targets read is there once.
"""

import hashlib
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.memory import array_at
from corundum.backends.cpu.runtime.program import Program, compile_program
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Register, join
from corundum.compiler.passes.memory import ALIGNMENT
from corundum.compiler.plan import Plan
from corundum.ir.dtypes import Array, int64, uint8, uint32
from corundum.ir.spec import Spec, StridedSpec

MAGIC = b"corundum packed\n"
HEADER_BYTES = ALIGNMENT
"""The magic, a hash of the blocks, and zeros."""
PIECE_BYTES = 1 << 18
"""So much is read and summed at a time. It stays in the cache, and a piece's sum cannot overflow."""
_MULTIPLIER = 0x2545F4914F6CDD1D  # Odd, so that no piece's sum is lost from the total.
_LANES = 8


class Block(NamedTuple):
    offset: int
    nbytes: int
    checksum: int


def checksum(data: Array) -> int:
    """Fletcher's: each 32-bit word of a piece counts as often as there are words from it to the piece's end."""
    total, factors = 0, np.arange(min(PIECE_BYTES, data.size) // 4, 0, -1, dtype=np.uint64)
    for start in range(0, data.size, PIECE_BYTES):
        words = data[start : start + PIECE_BYTES].view("<u4")
        total = (total * _MULTIPLIER + int(words @ factors[-words.size :])) % (1 << 64)
    return total


def add_to_checksum(k: Kernel, total: Register, piece: Register, nbytes: Register) -> Register:
    """One step of `checksum`, on the piece at an address."""
    sums, sums_of_sums = (k.variable(k.constant(0, int64, _LANES)) for _ in range(2))
    with k.loop(0, nbytes // 4, _LANES) as position:
        sums.value += Pointer.at(piece, uint32).load(position, _LANES).astype(int64)
        sums_of_sums.value += sums.value
    lanes = sums_of_sums.value * _LANES - sums.value * join(list(map(k.index, range(_LANES))))
    return sum(lanes.split(), total * _MULTIPLIER)


class WeightsFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.nbytes = file, file.write(bytes(HEADER_BYTES))
        self._blocks: dict[bytes, Block] = {}
        self._stored: dict[CpuStorage, Block] = {}
        self._packed: dict[tuple[Program, tuple[CpuStorage, ...]], list[Block]] = {}

    def add(self, data: Array) -> Block:
        """`data` is a vector of bytes."""
        if data.size % ALIGNMENT:
            data = np.pad(data, (0, -data.size % ALIGNMENT))
        if (digest := hashlib.sha256(data.data).digest()) not in self._blocks:
            self._blocks[digest] = Block(self.nbytes, data.size, checksum(data))
            self.nbytes += self._file.write(data.data)
        return self._blocks[digest]

    def add_weight(self, storage: CpuStorage) -> Block:
        """A dense storage, as it lies in memory."""
        if storage not in self._stored:
            storage.wait()
            flat = StridedSpec(Spec((storage.spec.nbytes,), uint8), (1,))
            self._stored[storage] = self.add(array_at(storage.address, flat))
        return self._stored[storage]

    def add_packed(self, plan: Plan, sources: Sequence[CpuStorage], target: Target) -> list[Block]:
        """The results of a part of the prepare phase. They have the target's layout, and this machine makes them."""
        program = compile_program(plan, target.running_on(llvm.host()))
        if (key := (program, tuple(sources))) not in self._packed:
            outputs = (packer := CpuExecutable(program)).new_outputs()
            for output in outputs:
                output.memory[...] = 0  # Or a panel's spare columns would put this process's memory into the file.
            self._packed[key] = [self.add(x.array) for x in packer.run(sources, dict(enumerate(outputs)))]
        return self._packed[key]

    def finish(self) -> bytes:
        """Write the header, and return it."""
        header = (MAGIC + hashlib.sha256(b"".join(self._blocks)).digest()).ljust(HEADER_BYTES, b"\0")
        self._file.seek(0)
        self._file.write(header)
        return header
