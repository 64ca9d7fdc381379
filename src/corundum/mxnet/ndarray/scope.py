"""Freeing the memory of many arrays at a known moment."""

from typing import Self
from weakref import WeakSet

from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.memory import Memory, scopes


class ResourceScope:
    """Disposes, when its block ends, of every array that this thread made inside it, except those given to `keep`.

    A view of an array from outside the block stays valid. Modules and optimizers make their arrays on first use, so
    bind, initialise and take one step before entering a scope that they are to outlive.
    """

    def __init__(self) -> None:
        self._memories: WeakSet[Memory] = WeakSet()  # An array that nobody holds need not wait for the block's end.

    def keep(self, array: NDArray) -> NDArray:
        """Let `array` outlive this scope, and return it. It then belongs to the enclosing scope, if there is one."""
        if array._memory in self._memories:
            self._memories.remove(array._memory)
            position = next(i for i, memories in enumerate(scopes.blocks) if memories is self._memories)
            if position:
                scopes.blocks[position - 1].add(array._memory)
        return array

    def __enter__(self) -> Self:
        scopes.blocks.append(self._memories)
        return self

    def __exit__(self, *_: object) -> None:
        scopes.blocks.pop()
        while self._memories:
            self._memories.pop().dispose()
