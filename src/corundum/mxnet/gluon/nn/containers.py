"""Blocks that are made of other blocks, or of a function."""

from collections.abc import Callable, Iterator
from typing import Any

from corundum.mxnet import ndarray
from corundum.mxnet.gluon.base import Block
from corundum.mxnet.gluon.block import HybridBlock


class Chain(Block):
    """A list of children, which are named by their positions."""

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        """One block, or for a slice another container with the same blocks in it."""
        if not isinstance(key, slice):
            return list(self)[key]
        part = type(self)(prefix=self._prefix)
        part.add(*list(self)[key])
        return part

    def _through(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Sequential(Chain):
    """The blocks that `add` was given, one after another."""

    def forward(self, x: Any) -> Any:
        return self._through(x)


class HybridSequential(Chain, HybridBlock):
    """A `Sequential` of `HybridBlock`s, which is one itself."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._through(x)


class Lambda(Block):
    """A function of arrays, or the name of one in `mx.nd`, as a block."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = getattr(ndarray, function) if isinstance(function, str) else function

    def forward(self, *args: Any) -> Any:
        return self._function(*args)


class HybridLambda(HybridBlock):
    """`function(F, x, ...)`, or the name of an operator, as a block."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = function

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return getattr(F, self._function)(*args) if isinstance(self._function, str) else self._function(F, *args)
