"""The nested tuples, lists and dicts of tensors that loops and branches take and give."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.dtypes import bool_, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Spec
from corundum.jit.pytree import TreeSpec, flatten, rebuild
from corundum.tensor.tensor import Tensor, from_data


class Tree(NamedTuple):
    """Its leaves are tensors and Python's numbers. None is no leaf, but a part of the outline."""

    name: str
    treespec: TreeSpec
    holes: tuple[bool, ...]
    leaves: list[Any]

    @classmethod
    def of(cls, item: Any, name: str, like: "Tree | None" = None) -> "Tree":
        """It must be nested as `like` is, though its dicts may be in another order."""
        found: list[Any] = []
        treespec = flatten(item if like is None else _reordered(item, like.treespec), found, records=True)
        leaves = [_leaf(leaf, name) for leaf in found if leaf is not None]
        tree = cls(name, treespec, tuple(leaf is None for leaf in found), leaves)
        if like is not None and (tree.treespec, tree.holes) != (like.treespec, like.holes):
            raise TypeError(f"{name} is {tree}, but {like.name} is {like}. They must be nested alike.")
        return tree

    def fill(self, leaves: Iterable[Any]) -> Any:
        given: Iterator[Any] = iter(leaves)
        return rebuild(self.treespec, (None if hole else next(given) for hole in self.holes))

    def tensors(self, device: str = "cpu") -> list[Tensor]:
        """Numbers go to the device of the tensors beside them, or else to `device`."""
        device = next((leaf.device for leaf in self.leaves if isinstance(leaf, Tensor)), device)
        return [leaf._live() if isinstance(leaf, Tensor) else from_data(leaf, None, device) for leaf in self.leaves]

    def conforming(self, specs: Sequence[Spec], other: str) -> list[Tensor]:
        """Its leaves, which must have these specs, as those of `other` do."""
        tensors = [as_leaf(leaf, spec) for leaf, spec in zip(self.leaves, specs, strict=True)]
        for number, (tensor, spec) in enumerate(zip(tensors, specs, strict=True)):
            if tensor.spec[:2] != spec[:2]:
                raise (DTypeError if tensor.shape == spec.shape else ShapeError)(
                    f"{self.name} is {self}, but {other} has {spec} where that has {tensor.spec} (leaf {number}). "
                    "Their shapes and dtypes must be the same."
                )
        return [tensor._on(spec.device) for tensor, spec in zip(tensors, specs, strict=True)]

    def __str__(self) -> str:
        return repr(self.fill(_Text(leaf.spec if isinstance(leaf, Tensor) else leaf) for leaf in self.leaves))


class _Text(str):
    __slots__ = ()
    __repr__ = str.__str__


def as_leaf(leaf: Any, like: Spec) -> Tensor:
    """A Python number takes the dtype of `like`, if that is of its kind or a wider one."""
    if isinstance(leaf, Tensor):
        return leaf._live()
    fits = is_floating(like.dtype) or isinstance(leaf, bool) or (isinstance(leaf, int) and like.dtype != bool_)
    return from_data(leaf, like.dtype if fits else None, like.device)


def as_flag(value: Any, name: str) -> Tensor:
    """One bool, from a tensor of one element or a number. Any but zero is true."""
    (flag,) = Tree(name, None, (False,), [_leaf(value, name)]).tensors()
    if flag.size != 1:
        raise ShapeError(f"{name} must have one element, but is {flag.spec}. To choose for each element, use where.")
    return (flag if flag.dtype == bool_ else flag != 0).reshape(())


def _leaf(leaf: Any, name: str) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        return from_data(leaf)
    if not isinstance(leaf, Tensor | int | float):
        raise TypeError(f"{name} may hold only tensors, arrays and numbers, not a {type(leaf).__name__}.")
    return leaf


def _reordered(item: Any, treespec: TreeSpec) -> Any:
    if treespec is None or type(item) is not treespec[0] or not isinstance(item, tuple | list | dict):
        return item
    kind: Any
    kind, keys, inner = treespec
    if len(item) != len(inner) or (isinstance(item, dict) and set(item) != set(keys or ())):
        return item
    parts = map(_reordered, item if keys is None else [item[key] for key in keys], inner)
    return rebuild((kind, keys, (None,) * len(inner)), parts)
