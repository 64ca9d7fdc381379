"""Internal: the one test of whether memory can be reused. It may change a program's speed, and never its results."""

from sys import getrefcount
from types import SimpleNamespace


def is_sole_owner(owner: object, attribute: str) -> bool:
    """Whether this attribute holds the only reference to its value."""
    return getrefcount(getattr(owner, attribute)) == _sole_count


# Interpreters differ in the temporary references that they count, so the function is calibrated on a known case.
_sole_count = 0
while not is_sole_owner(SimpleNamespace(attribute=object()), "attribute"):
    _sole_count += 1
