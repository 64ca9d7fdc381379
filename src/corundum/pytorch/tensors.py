"""Tensors that cross between PyTorch and corundum in the same memory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from corundum.backends.cpu.runtime.memory import array_at
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.ir.dtypes import bfloat16, int16
from corundum.ir.spec import Shape, Spec, StridedSpec, Strides
from corundum.pytorch.support import DTYPES
from corundum.tensor.tensor import Tensor, new_tensor


@lru_cache(4096)
def _strided(shape: Shape, strides: Strides, dtype: torch.dtype) -> StridedSpec:
    spec = Spec(tuple(shape), DTYPES[dtype])
    return StridedSpec(spec, tuple(step if n > 1 and spec.size else 0 for n, step in zip(shape, strides, strict=True)))


def borrowed(tensor: torch.Tensor, *, shared: bool = True, writable: bool = False) -> Tensor:
    """A leaf in the memory of `tensor`, which the caller keeps alive.

    Unless it is `shared`, a tape keeps it without a copy, a function that captures it packs it once, and a write to it
    may be made in place if it is `writable`.
    """
    strided, address = _strided(tensor.shape, tensor.stride(), tensor.dtype), tensor.data_ptr()
    array = array_at(address, strided) if strided.spec.size else np.empty(strided.spec.shape, strided.spec.dtype)
    array.flags.writeable = writable
    storage = CpuStorage(array, strided.spec, shared)
    storage.address, storage.strided = address, strided
    return new_tensor(storage, None)


def copied(tensor: torch.Tensor) -> Tensor:
    """In corundum's own memory."""
    tensor = tensor.detach()
    return new_tensor(CpuStorage.copy_of(borrowed(tensor)._data.array), None)


def handed_over(tensor: Tensor, taken: set[int], strides: Sequence[int] | None = None) -> torch.Tensor:
    """A result of a blueprint, whose memory is PyTorch's from now on. It is copied if its address is `taken` already.

    It takes `strides` along axes of length one, where PyTorch's still tell a memory format.
    """
    storage: Any = tensor._data
    array = storage.array.copy("K") if storage.address in taken else storage.array
    taken.add(storage.address)
    if array.dtype == bfloat16:
        result = torch.from_numpy(array.view(int16)).view(torch.bfloat16).detach()
    else:
        result = torch.from_numpy(array)
    if strides is not None and list(result.stride()) != strides:
        own = strides if not array.size else result.stride()
        result.as_strided_(array.shape, [a if n == 1 else b for n, a, b in zip(array.shape, strides, own, strict=True)])
    return result
