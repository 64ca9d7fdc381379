"""How a file is refused, and how much memory and time it may take before it is."""

_GROWTH, _ALLOWANCE = 16, 256 << 20
"""Views may overlap and archives be compressed, so a file may take this many times its size, and these bytes more."""
_SPARE_STEPS = 1 << 18


class RefusedError(Exception):
    """A file is whole, but holds what is not allowed. Damage raises Python's own errors."""


class Budget:
    """The memory and the work that loading a file may still take."""

    def __init__(self, file_size: int) -> None:
        self._left = _GROWTH * file_size + _ALLOWANCE
        self._steps = _GROWTH * file_size + _SPARE_STEPS

    def spend(self, size: int) -> None:
        self._left -= size
        if size < 0 or self._left < 0:
            raise RefusedError(f"its contents would take more than {_GROWTH} times its size in memory")

    def work(self, steps: int) -> None:
        """A step is a byte of a compressed pickle, or an item that a call goes through."""
        self._steps -= steps
        if self._steps < 0:
            raise RefusedError(f"its pickle would take more than {_GROWTH} steps for each byte of the file")
