"""A digest of what a traced function computes, which is the same in any process, on any device and among any ranks."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import islice
from numbers import Integral, Real
from queue import SimpleQueue
from typing import Any, TypedDict

import numpy as np

from corundum.ir.dtypes import Array, float64, is_floating
from corundum.ir.graph import Value
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec
from corundum.jit import trace_graph
from corundum.jit.pytree import flatten
from corundum.jit.trace import current_trace
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.shape.views import Transfer
from corundum.storage.streaming import row_major_chunks
from corundum.tensor import Tensor

_TOLERANCE = 1e-6
"""For arrays of floats, relative to their norm. A table of sines has other last bits on another CPU."""


class GraphDigest(TypedDict):
    hash: str
    constants: list[list[float]]
    """The norm and one projection of each constant array of floats. Other constants are in the hash."""
    operations: dict[str, int]
    """How often each primitive occurs. It only serves messages."""


def digest_trace(
    function: Callable[..., Mapping[str, Any]], inputs: Sequence[Spec], reached: list[Any], weights: Mapping[int, str]
) -> dict[str, GraphDigest]:
    """A digest for each of the named results of `function`. Nothing runs, and nothing in `reached` changes.

    `weights` names, by their ids, the tensors whose values do not count. Writes count toward the first result.
    """
    found: SimpleQueue[tuple[dict[str, int], set[int]]] = SimpleQueue()  # A write to a variable would be undone.

    def flat(*tensors: Tensor) -> list[Tensor]:
        results, trace = {name: _tensors(x) for name, x in function(*tensors).items()}, current_trace()
        assert trace is not None
        writes = {key: x.tensor for key, x in trace.proxies.items() if x.tensor._data is not x.value}
        next(iter(results.values())).extend(writes.values())
        found.put(({name: len(each) for name, each in results.items()}, set(writes)))
        return [x for each in results.values() for x in each]

    traced = trace_graph(flat, inputs, "fit", reached)
    counts, written = found.get_nowait()
    hasher = _Hasher({entry.value: f"input {number}" for number, entry in enumerate(traced.graph.inputs)})
    for value, tensor in traced.weights.items():
        if id(tensor) in weights:
            hasher.hashes[value] = f"weight {weights[id(tensor)]}"
        elif id(tensor) not in written:  # A mask, say. What is written is state, as the random stream is.
            hasher.captured[value] = tensor
    outputs = (output.value for output in traced.graph.outputs)
    return {name: hasher.digest(list(islice(outputs, count))) for name, count in counts.items()}


def same_graph(one: GraphDigest, other: GraphDigest) -> bool:
    return one["hash"] == other["hash"] and all(
        abs(a - b) <= _TOLERANCE * ours[0]
        for ours, theirs in zip(one["constants"], other["constants"], strict=True)
        for a, b in zip(ours, theirs, strict=True)
    )


def _tensors(result: Any) -> list[Tensor]:
    leaves: list[Any] = []
    flatten(result, leaves, records=True)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class _Hasher:
    """A value's hash follows from those of its operands, so neither dead code nor the order of nodes counts."""

    def __init__(self, hashes: dict[Value, str]) -> None:
        self.hashes = hashes
        self.captured: dict[Value, Tensor] = {}

    def digest(self, outputs: Sequence[Value]) -> GraphDigest:
        """Its constants and operations are those that no earlier digest has."""
        constants: list[list[float]] = []
        operations: Counter[str] = Counter()
        hashes, pending = self.hashes, list(outputs)
        while pending:
            value = pending[-1]
            if value in hashes:
                pending.pop()
            elif (node := value.node) is None:
                array = self.captured[value].numpy() if value in self.captured else value.constant
                content = None if array is None else _array_hash(array, constants)
                hashes[value] = _hash([canonical((value.spec.shape, value.spec.dtype)), str(content)])
            elif operands := [x for x in node.inputs if x not in hashes]:
                pending += operands
            elif isinstance(node.primitive, Copy | Transfer) or node.primitive.kind is Kind.COLLECTIVE:
                hashes.update(zip(node.outputs, map(hashes.__getitem__, node.inputs), strict=False))
            else:
                operations[node.primitive.name] += 1
                whole = _hash([canonical(node.primitive), *(hashes[x] for x in node.inputs)])
                hashes.update({output: f"{whole}.{number}" for number, output in enumerate(node.outputs)})
        return {"hash": _hash(hashes[x] for x in outputs), "constants": constants, "operations": dict(operations)}


def _hash(parts: Iterable[str]) -> str:
    return hashlib.blake2b("\n".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


def _array_hash(array: Array, constants: list[list[float]]) -> str:
    """Of all but an array's finite floats, which are summed up in a new entry of `constants`."""
    if array.size == 1:
        return canonical(float(array.reshape(())) if is_floating(array.dtype) else array.item())
    exact, norm, projection, direction = hashlib.blake2b(digest_size=8), 0.0, 0.0, np.random.RandomState(0)
    for chunk in row_major_chunks(array):
        if not is_floating(array.dtype):
            exact.update(chunk)
            continue
        values = np.frombuffer(chunk, array.dtype).astype(float64)
        exact.update(np.packbits([np.isnan(values), np.isposinf(values), np.isneginf(values)]).data)
        values = np.arcsinh(np.nan_to_num(values, posinf=0, neginf=0))  # Or a mask's fill value would drown the rest.
        norm = math.hypot(norm, math.sqrt(np.square(values).sum()))
        projection += float((values * direction.uniform(-1, 1, values.size)).sum())
    if is_floating(array.dtype):
        constants.append([norm, projection])
    return exact.hexdigest()


def canonical(item: Any) -> str:
    """Text for a parameter or a setting, free of addresses, devices, the order of sets and the last bits of floats."""
    match item:
        case Primitive():
            parameters = (f"{x}={canonical(getattr(item, x))}" for x in item._fields if x != "device")
            return f"{item.name}({', '.join(parameters)})"
        case Spec():
            return canonical((item.shape, item.dtype))
        case Enum() | np.dtype() | str() | bool() | np.bool_() | Integral() | range() | slice() | None:
            return str(item)
        case Real():
            return f"{float(item):.7g}"
        case tuple() | list():
            return f"({', '.join(map(canonical, item))})"
        case set() | frozenset():
            return canonical(sorted(map(canonical, item)))
        case Mapping():
            return canonical(set(map(canonical, item.items())))
        case _ if is_dataclass(item) and not isinstance(item, type):
            return canonical([getattr(item, field.name) for field in fields(item)])
    return str(getattr(item, "__name__", type(item).__name__))
