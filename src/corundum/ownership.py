"""Internal: the one test of whether memory can be reused. It may change a program's speed, and never its results."""

from sys import getrefcount
from types import SimpleNamespace


def _references(owner: object, attribute: str) -> int:
    return getrefcount(getattr(owner, attribute))


_ALONE = _references(SimpleNamespace(attribute=object()), "attribute")
"""Interpreters differ in the temporary references that they count, so this is measured by the very same code."""


def is_sole_owner(owner: object, attribute: str) -> bool:
    """Whether this attribute holds the only reference to its value."""
    return _references(owner, attribute) == _ALONE
