"""How much memory a file may fill when its sparse arrays become dense, or its members are unpacked."""

_ALLOWANCE, _GROWTH, _MOST = 256 << 20, 4096, 4 << 30

RULE = f"{_ALLOWANCE >> 20} MiB plus {_GROWTH:,} times its size, and {_MOST >> 30} GiB at most"


def room_for(file_size: int) -> int:
    return min(_ALLOWANCE + _GROWTH * file_size, _MOST)
