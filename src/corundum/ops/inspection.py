"""What code that is written for any array library may ask of this one."""

from typing import Any

from corundum.backends import backend_for
from corundum.backends.cuda.runtime import driver
from corundum.ir.dtypes import ALL, HALF_PRECISION, DType, float32, int64
from corundum.ir.errors import DeviceError
from corundum.ops.dtypes import isdtype
from corundum.tensor.conversions import API_VERSIONS

__array_api_version__ = API_VERSIONS[-1]


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        """Masks and other shapes that depend on data work, though not in a compiled function."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        try:
            return ("cpu", *(f"cuda:{index}" for index in range(driver.device_count())))
        except DeviceError:
            return ("cpu",)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType | None]:
        backend_for(device or "cpu")
        return {"real floating": float32, "complex floating": None, "integral": int64, "indexing": int64}

    def dtypes(self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """Those of the standard, by name. It does not know float16 and bfloat16."""
        backend_for(device or "cpu")
        return {
            dtype.name: dtype for dtype in ALL if dtype not in HALF_PRECISION and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> NamespaceInfo:  # noqa: N807
    """The devices, dtypes and capabilities of this namespace."""
    return NamespaceInfo()
