"""Looking back from a traced tensor, through the graph and the tape together."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from corundum.ir.dtypes import HALF_PRECISION, Array, DType, compute_dtype, float32
from corundum.ir.graph import Value
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Shape
from corundum.modes import modes
from corundum.primitives.elementwise.arithmetic import Cast, Copy, Divide, Multiply
from corundum.primitives.shape.views import BroadcastTo, Reshape
from corundum.tensor import Tensor
from corundum.tensor.autograd.tape import AliasNode, edge_of
from corundum.tensor.tensor import PrimitiveNode, new_tensor

_DEEPEST = 8
"""How far a product is followed, so that a long chain of them takes no quadratic time."""


class Term:
    """A traced value with its way back for gradients, as the patterns of `compiler/patterns.py` match it.

    Where the tape has anything but the primitive that made the value, such as a custom gradient or a new leaf, the
    term has no operands. A detached value is another term than the value itself.
    """

    def __init__(self, value: Value, edge: Any, known: dict[Hashable, "Term"], rounded: bool) -> None:
        self.value, self._edge, self._known, self._rounded = value, edge, known, rounded
        follows = edge is None or (isinstance(edge, tuple) and type(edge[0]) is PrimitiveNode and not edge[0].freed)
        self.primitive: Primitive | None = value.primitive if follows else None

    @staticmethod
    def of(x: Tensor, *, rounded: bool = True) -> "Term":
        """If `x` is `rounded` to half precision, the conversions to and from float32 before it are passed over."""
        live = x._live()
        edge = edge_of(live) if modes.gradients else None
        return _term(live._data, edge, {}, rounded and x.dtype in HALF_PRECISION)

    @cached_property
    def operands(self) -> list["Term"]:
        if self.primitive is None:
            return []
        values = self.value.operands
        edges = [None] * len(values) if self._edge is None else self._edge[0].edges
        return [_term(*pair, self._known, self._rounded) for pair in zip(values, edges, strict=True)]

    @property
    def constant(self) -> Array | None:
        return self.value.constant if self._edge is None else None

    @property
    def number(self) -> float | None:
        """The value of all its elements, if that is one constant."""
        if isinstance(self.primitive, BroadcastTo | Reshape | Copy):
            return self.operands[0].number
        return float(self.constant.item()) if self.constant is not None and self.constant.size == 1 else None

    @property
    def shape(self) -> Shape:
        return self.value.spec.shape

    @property
    def dtype(self) -> DType:
        return self.value.spec.dtype

    @property
    def requires_grad(self) -> bool:
        return self._edge is not None

    def tensor(self, dtype: DType | None = None) -> Tensor:
        x = new_tensor(self.value, modes.trace)
        x._requires_grad, x._edge = self.requires_grad, self._edge
        return x if dtype is None or dtype == x.dtype else x.astype(dtype)

    def factors(self, depth: int = _DEEPEST) -> tuple[float, list["Term"]]:
        """The term as a product, however it was bracketed: the constant, and the other factors."""
        if (number := self.number) is not None:
            return number, []
        if depth and isinstance(self.primitive, Multiply | Divide):
            (left, first), (right, second) = (each.factors(depth - 1) for each in self.operands)
            if isinstance(self.primitive, Multiply):
                return left * right, first + second
            if right and not second:
                return left / right, first
        return 1.0, [self]


def _term(value: Value, edge: Any, known: dict[Hashable, Term], rounded: bool) -> Term:
    """One object for each, as patterns compare by identity."""
    while isinstance(edge, tuple) and type(edge[0]) is AliasNode:
        edge = edge[0].edges[0]
    key = value, (id(edge[0]), edge[1]) if isinstance(edge, tuple) else id(edge)
    if key not in known:
        term = Term(value, edge, known, rounded)
        rounds = rounded and isinstance(term.primitive, Cast) and _is_narrow(term) and _is_narrow(term.operands[0])
        known[key] = term.operands[0] if rounds else term
    return known[key]


def _is_narrow(term: Term) -> bool:
    return compute_dtype(term.dtype) == float32
