"""A hash of all that a graph's trace follows from, under which its programs are kept on disk."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corundum.onnx.reader.graph import Graph
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.operators.table import Operator


def digest(graph: Graph, constants: Mapping[int, Known], weights: Sequence[int]) -> str:
    """The values of the `weights` are no part of it, as a trace cannot read them."""
    return hashlib.sha256(json.dumps([graph, constants, weights], default=_plain).encode()).hexdigest()


def _plain(item: Any) -> Any:
    match item:
        case Graph():
            return {"Graph": [getattr(item, name) for name in Graph.__slots__]}
        case Operator():
            return item.name, item.since
        case Known():
            return {"Known": [item.dtype, item.shape, hashlib.sha256(item.array.tobytes()).hexdigest()]}
        case np.dtype():
            return {"dtype": item.name}
    raise TypeError(f"A graph holds no {type(item).__name__}.")
