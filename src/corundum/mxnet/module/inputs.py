"""From a batch to the tensors that a module's graph takes."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from corundum import ops
from corundum.ir.dtypes import as_dtype
from corundum.ir.spec import Shape, Spec
from corundum.mxnet.base import require
from corundum.mxnet.graph.inference import Inference
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.io import DataDesc
from corundum.mxnet.ndarray.array import NDArray
from corundum.tensor import Tensor, asarray

_SHAPES_KEPT = 32


def described(shapes: Iterable[Any] | None) -> list[DataDesc]:
    return [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes or ()]


class Inputs:
    """A module's data and labels. `blanks` are the inputs that are zeros unless a batch has them."""

    def __init__(
        self, program: GraphFunction, data: list[DataDesc], labels: list[DataDesc], blanks: Sequence[str], device: str
    ) -> None:
        self._blanks, self._device = blanks, device
        self.data, self.labels = data, labels
        self._inferred = lru_cache(_SHAPES_KEPT)(lambda specs: program.infer(dict(specs)))

    def inference(self, descriptions: Iterable[DataDesc]) -> Inference:
        return self._inferred(tuple((x.name, Spec(x.shape, as_dtype(np.dtype(x.dtype)))) for x in descriptions))

    def tensors(self, batch: Any) -> dict[str, Tensor]:
        """The inputs for a batch. Its shapes, which may be new, become those of `data` and `labels`."""
        require(
            isinstance(batch.data, list | tuple) and len(batch.data) == len(self.data),
            f"The data of a batch must be a list with an array for each of {[each.name for each in self.data]}.",
        )
        pairs = [
            *zip(self.data, batch.data, strict=True),
            *zip(self.labels, getattr(batch, "label", None) or (), strict=False),
        ]
        given = {each.name: self._converted(array, each.dtype) for each, array in pairs}
        known = [_reshaped(each, given[each.name].shape) for each, _ in pairs]
        if absent := [name for name in self._blanks if name not in given]:
            found = self.inference(known)
            found.require_known(absent)
            given |= {
                name: ops.zeros(found.shapes[name], dtype=found.dtypes[name], device=self._device) for name in absent
            }
        self.data = known[: len(self.data)]
        self.labels = [_reshaped(each, given[each.name].shape) if each.name in given else each for each in self.labels]
        return given

    def _converted(self, array: Any, dtype: Any) -> Tensor:
        x = Tensor(array.tensor) if isinstance(array, NDArray) else asarray(array)
        dtype = as_dtype(np.dtype(dtype))
        return x if (x.dtype, x.device) == (dtype, self._device) else x.astype(dtype).to(self._device)


def _reshaped(description: DataDesc, shape: Shape) -> DataDesc:
    return DataDesc(description.name, shape, description.dtype, description.layout)
