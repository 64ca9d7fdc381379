"""Typed addresses."""

from dataclasses import dataclass

from corundum.backends.dsl.half_precision import from_half_bits, to_half_bits
from corundum.backends.dsl.value import Index, Register, Writer, join, type_name
from corundum.ir.dtypes import HALF_PRECISION, DType, bool_, compute_dtype, int64, uint8, uint16


@dataclass(frozen=True)
class Pointer:
    """Offsets count elements. Vectors touch exactly their lanes, and need no alignment except on a GPU."""

    writer: Writer
    dtype: DType
    text: str

    @classmethod
    def at(cls, address: Register, dtype: DType) -> "Pointer":
        return cls(address.writer, dtype, address.writer.emit(f"inttoptr {address} to ptr"))

    @property
    def address(self) -> Register:
        return Register(self.writer, int64, 1, self.writer.emit(f"ptrtoint ptr {self.text} to i64"))

    @property
    def _stored(self) -> DType:
        return uint16 if self.dtype in HALF_PRECISION else uint8 if self.dtype == bool_ else self.dtype

    def _alignment(self, lanes: int) -> int:
        target = self.writer.target
        return min(lanes * self.dtype.itemsize, target.vector_bytes) if target.is_gpu else self.dtype.itemsize

    def cast(self, dtype: DType) -> "Pointer":
        return Pointer(self.writer, dtype, self.text)

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and not offset:
            return self
        text = offset.text if isinstance(offset, Register) else offset
        moved = self.writer.emit(f"getelementptr {type_name(self._stored)}, ptr {self.text}, i64 {text}")
        return Pointer(self.writer, self.dtype, moved)

    def unless(self, condition: Register, other: "Pointer") -> "Pointer":
        """This pointer, or `other` where the condition holds."""
        return Pointer(
            self.writer, self.dtype, self.writer.emit(f"select {condition}, ptr {other.text}, ptr {self.text}")
        )

    def load(self, offset: Index = 0, lanes: int = 1, step: int = 1) -> Register:
        """`lanes` elements, `step` apart. A step of zero gives a scalar."""
        start = self + offset
        if step not in (0, 1) and lanes > 1:
            raw = join([(start + lane * step)._read(1) for lane in range(lanes)])
        else:
            raw = start._read(lanes if step else 1)
        return from_half_bits(raw, self.dtype) if self.dtype in HALF_PRECISION else raw.astype(self.dtype)

    def _read(self, lanes: int) -> Register:
        kind = type_name(self._stored, lanes)
        text = self.writer.emit(f"load {kind}, ptr {self.text}, align {self._alignment(lanes)}")
        return Register(self.writer, self._stored, lanes, text)

    def store(self, offset: Index, value: Register, step: int = 1) -> None:
        assert value.dtype == compute_dtype(self.dtype), f"cannot store {value} as {self.dtype}"
        start = self + offset
        raw = to_half_bits(value, self.dtype) if self.dtype in HALF_PRECISION else value.astype(self._stored)
        for lane, part in enumerate([raw] if step == 1 else raw.split()):
            self.writer.perform(f"store {part}, ptr {(start + lane * step).text}, align {self._alignment(part.lanes)}")

    def prefetch(self, offset: Index = 0, *, write: bool = False) -> None:
        """Start fetching a cache line. The address need not be valid."""
        arguments = [f"ptr {(self + offset).text}", f"i32 {write:d}", "i32 2", "i32 1"]
        self.writer.invoke("void", "llvm.prefetch.p0", arguments)

    def load_atomic(self, offset: Index = 0) -> Register:
        text = self.writer.emit(f"load atomic i64, ptr {(self + offset).text} seq_cst, align 8")
        return Register(self.writer, int64, 1, text)

    def store_release(self, offset: Index, value: Register) -> None:
        self.writer.perform(f"store atomic {value}, ptr {(self + offset).text} release, align 8")

    def update_atomic(self, operation: str, offset: Index, operand: Index) -> Register:
        """Apply one of LLVM's `atomicrmw` operations to an int64, and return what it held before."""
        text = operand.text if isinstance(operand, Register) else operand
        before = self.writer.emit(f"atomicrmw {operation} ptr {(self + offset).text}, i64 {text} seq_cst")
        return Register(self.writer, int64, 1, before)
