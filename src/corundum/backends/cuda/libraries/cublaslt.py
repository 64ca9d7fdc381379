"""One strided batched GEMM in cuBLASLt.

cuBLASLt's matrices are column-major, so it sees each of ours as its transpose. It is asked for `out.T = b.T @ a.T`: the
operands are swapped, and nothing moves in memory.
"""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from corundum.backends.cuda.libraries.loading import load
from corundum.backends.cuda.runtime.device import Device
from corundum.ir.dtypes import DType, bfloat16, compute_dtype, float16, float32, float64
from corundum.ir.errors import DeviceError

WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for Hopper and later, and more than older chips use."""

_TYPES = {float16: "CUDA_R_16F", bfloat16: "CUDA_R_16BF", float32: "CUDA_R_32F", float64: "CUDA_R_64F"}


class MatrixLayout(NamedTuple):
    """The layout of a batch of matrices: each is made of lines, whose elements are adjacent."""

    transposed: bool
    """The lines are columns, not rows."""
    line_stride: int
    matrix_stride: int
    alignment: int
    """The bytes that the address of every matrix is a multiple of."""


@dataclass(frozen=True)
class Gemm:
    """`out = a @ b`, `count` times. Half precision is summed in float32."""

    count: int
    rows: int
    k_size: int
    columns: int
    dtype: DType
    tf32: bool
    a: MatrixLayout
    b: MatrixLayout
    out: MatrixLayout

    def prepare(self, device: Device) -> "PreparedGemm":
        library = _library(device)
        try:
            return PreparedGemm(self, library)
        except library.lt.cuBLASLtError as error:
            raise DeviceError(f"cuBLASLt cannot compute {self} on {device.name}: {error}") from error

    def __str__(self) -> str:
        shapes = [self.count, self.rows, self.k_size], [self.count, self.k_size, self.columns]
        return f"the product of {self.dtype}{shapes[0]} and {self.dtype}{shapes[1]}"


class _Library:
    def __init__(self) -> None:
        self.lt = load("nvmath.bindings.cublasLt", "cublasLt")
        # cuBLAS names the operations and the compute types. `nvmath.ComputeType` is another enum, with other numbers.
        self.blas, self.types = load("nvmath.bindings.cublas"), load("nvmath").CudaDataType
        try:
            self.handle = self.lt.create()
        except self.lt.cuBLASLtError as error:
            raise DeviceError(f"cuBLASLt did not start. The GPU may be out of memory. It says: {error}") from error


@cache
def _library(device: Device) -> _Library:
    """A handle belongs to the device that was current when it was made."""
    return _Library()


class PreparedGemm:
    """The descriptors of a GEMM, and the algorithm that cuBLASLt's heuristic puts first."""

    def __init__(self, gemm: Gemm, library: _Library) -> None:
        self._gemm, self._library, self._lt = gemm, library, library.lt
        self._descriptors = ExitStack()
        weakref.finalize(self, self._descriptors.close)
        self._operation = self._describe_operation()
        self._left = self._describe(gemm.b, gemm.k_size, gemm.columns)
        self._right = self._describe(gemm.a, gemm.rows, gemm.k_size)
        self._out = self._describe(gemm.out, gemm.rows, gemm.columns)
        self._one, self._zero = np.ones((), compute_dtype(gemm.dtype)), np.zeros((), compute_dtype(gemm.dtype))
        self._choice = self._choose()
        self.workspace = int(self._choice.workspace_size)

    def _own(self, descriptor: int, destroy: Callable[[int], None]) -> int:
        self._descriptors.callback(destroy, descriptor)
        return descriptor

    def _set(self, kind: str, descriptor: int, names: Any, **values: int) -> None:
        """Each attribute is passed by address, in the C type that the bindings give for it."""
        for name, value in values.items():
            cell = np.array(value, getattr(self._lt, f"get_{kind}_attribute_dtype")(names[name]))
            getattr(self._lt, f"{kind}_set_attribute")(descriptor, names[name], cell.ctypes.data, cell.nbytes)

    def _describe_operation(self) -> int:
        lt, blas, gemm = self._lt, self._library.blas, self._gemm
        if gemm.dtype == float64:
            compute = blas.ComputeType.COMPUTE_64F
        elif gemm.dtype == float32 and gemm.tf32:
            compute = blas.ComputeType.COMPUTE_32F_FAST_TF32
        else:
            compute = blas.ComputeType.COMPUTE_32F
        scale = self._library.types[_TYPES[compute_dtype(gemm.dtype)]]
        operation = self._own(lt.matmul_desc_create(compute, scale), lt.matmul_desc_destroy)
        left, right = (blas.Operation.T if x.transposed else blas.Operation.N for x in (gemm.b, gemm.a))
        self._set("matmul_desc", operation, lt.MatmulDescAttribute, TRANSA=left, TRANSB=right)
        return operation

    def _describe(self, matrices: MatrixLayout, rows: int, columns: int) -> int:
        """A layout describes memory before any transposition: its columns are our lines."""
        lt, gemm = self._lt, self._gemm
        lines, length = (columns, rows) if matrices.transposed else (rows, columns)
        layout = lt.matrix_layout_create(self._library.types[_TYPES[gemm.dtype]], length, lines, matrices.line_stride)
        self._set(
            "matrix_layout",
            self._own(layout, lt.matrix_layout_destroy),
            lt.MatrixLayoutAttribute,
            BATCH_COUNT=gemm.count,
            STRIDED_BATCH_OFFSET=matrices.matrix_stride,
        )
        return int(layout)

    def _choose(self) -> Any:
        lt, gemm = self._lt, self._gemm
        preference = self._own(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        self._set(
            "matmul_preference",
            preference,
            lt.MatmulPreferenceAttribute,
            MAX_WORKSPACE_BYTES=WORKSPACE_BYTES,
            # The other schemes round split-K's partial sums to half precision.
            REDUCTION_SCHEME_MASK=lt.ReductionScheme.COMPUTE_TYPE,
            MIN_ALIGNMENT_A_BYTES=gemm.b.alignment,
            MIN_ALIGNMENT_B_BYTES=gemm.a.alignment,
            MIN_ALIGNMENT_C_BYTES=gemm.out.alignment,
            MIN_ALIGNMENT_D_BYTES=gemm.out.alignment,
        )
        choice, found = lt.MatmulHeuristicResult(1), np.zeros((), np.int32)
        layouts = self._left, self._right, self._out, self._out
        lt.matmul_algo_get_heuristic(
            self._library.handle, self._operation, *layouts, preference, 1, choice.ptr, found.ctypes.data
        )
        if not found:
            raise DeviceError(f"cuBLASLt has no algorithm for {gemm}. Try float32, or smaller matrices.")
        return choice

    def enqueue(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        a, b, out = addresses
        # D = 1 * A @ B + 0 * C, where C is not read. The algorithm is the first field of the heuristic's result.
        terms = self._one.ctypes.data, b, self._left, a, self._right, self._zero.ctypes.data, out, self._out
        means = self._choice.ptr, workspace, self.workspace, stream
        try:
            self._lt.matmul(self._library.handle, self._operation, *terms, out, self._out, *means)
        except self._lt.cuBLASLtError as error:
            raise DeviceError(f"cuBLASLt failed in {self._gemm}: {error}") from error
