"""Reference counts that tell a method that nobody else holds its object, so that a write to it would be lost.

Interpreters differ in how many references a call makes, so these are measured.
"""

from sys import getrefcount
from typing import Any


class _Probe:
    def method(self) -> int:
        return getrefcount(self)

    def __setitem__(self, counts: list[int], _: Any) -> None:
        counts.append(getrefcount(self))


def _measure() -> tuple[int, int]:
    named, counts = _Probe(), list[int]()
    _Probe()[counts] = named[counts] = None
    # Where a name costs no reference, the two cases look alike, and zero matches neither.
    in_method = _Probe().method()
    return in_method if in_method < named.method() else 0, counts[0] if counts[0] < counts[1] else 0


IN_METHOD, IN_SETITEM = _measure()
