"""The names of symbols that are given none."""

from collections import Counter
from typing import Self

from corundum.mxnet.idioms import Nesting

__all__ = ["NameManager", "Prefix"]


class NameManager:
    """Numbers the symbols of each kind. Inside `with NameManager():` they count from zero again."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    def __enter__(self) -> Self:
        _entered.blocks.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.blocks.pop()


class Prefix(NameManager):
    """Inside `with Prefix("net_"):`, the name of every operator begins so."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_entered = Nesting(NameManager)


def name_for(name: str | None, hint: str) -> str:
    return _entered.blocks[-1].get(name, hint)
