"""Attributes for every symbol that is made in a block."""

from collections.abc import Mapping
from typing import Self

from corundum.mxnet.idioms import Nesting

__all__ = ["AttrScope"]


class AttrScope:
    """Inside `with AttrScope(lr_mult="0.1"):`, new symbols have these attributes unless they are given others."""

    def __init__(self, **attrs: str) -> None:
        self._attrs = _strings(attrs)

    def __enter__(self) -> Self:
        _entered.blocks.append(in_scope(self._attrs))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.blocks.pop()


_entered = Nesting[dict[str, str]](dict)


def _strings(attrs: Mapping[str, str]) -> dict[str, str]:
    for key, value in attrs.items():
        if not isinstance(value, str):
            raise ValueError(f"A symbol's attributes are strings, but {key} is {value!r}.")
    return dict(attrs)


def in_scope(attrs: Mapping[str, str] | None) -> dict[str, str]:
    """`attrs`, over those of the scopes that this thread is in."""
    return _entered.blocks[-1] | _strings(attrs or {})
