"""The ELF format for x86-64 and aarch64 Linux: reading LLVM's objects, and writing a shared library or an object."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from corundum.backends.dsl.target import Target

_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
_SECTION, _SYMBOL, _RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_ET_REL, _ET_DYN = 1, 3
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _HASH, _DYNAMIC, _DYNSYM = 1, 2, 3, 4, 5, 6, 11
_WRITE, _ALLOC, _EXECINSTR, _INFO_LINK = 1, 2, 4, 0x40
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_READ_EXECUTE, _READ_WRITE = 5, 6
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_RELAENT = 1, 4, 5, 6, 7, 8, 9
_DT_STRSZ, _DT_SYMENT, _DT_SONAME = 10, 11, 14
_GLOBAL_FUNCTION = 0x12

_X86_PC32, _X86_PLT32, _X86_GLOB_DAT = 2, 4, 6
_ARM_PREL32, _ARM_PAGE, _ARM_JUMP26, _ARM_CALL26, _ARM_GLOB_DAT = 261, 275, 282, 283, 1025
_ARM_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""For an add, and for loads of 1 to 16 bytes: how far the offset within a page is shifted."""
CALLS = (_X86_PLT32, _ARM_JUMP26, _ARM_CALL26)

_IMAGE_ALIGNMENT = 1 << 12
"""An image's addresses have been resolved, and on aarch64 they count pages of this size."""
_LARGEST_PAGE = 1 << 16
_STUB_BYTES = 16
_LIBRARIES = ("libm.so.6", "libc.so.6")


class Section(NamedTuple):
    data: bytes
    alignment: int
    relocations: list[tuple[int, int, int, int]]
    """Each is an offset, a kind, a symbol's number and an addend."""


class Symbol(NamedTuple):
    name: str
    section: int
    """Zero if it is defined elsewhere."""
    value: int
    size: int


class Call(NamedTuple):
    place: int
    kind: int
    name: str
    addend: int


Exports = Mapping[str, tuple[int, int]]
"""The offset and the size of each function."""


def append(content: bytearray, data: bytes | bytearray, alignment: int) -> int:
    content += bytes(-len(content) % alignment) + data
    return len(content) - len(data)


def read_object(code: bytes) -> tuple[dict[int, Section], list[Symbol]]:
    """The sections that get loaded, by their numbers, and all the symbols."""
    *_, start, _, _, _, _, _, count, _ = _HEADER.unpack_from(code)
    headers = [_SECTION.unpack_from(code, start + number * _SECTION.size) for number in range(count)]
    bodies = [code[offset : offset + size] for _, _, _, _, offset, size, *_ in headers]
    sections, symbols = dict[int, Section](), list[Symbol]()
    for number, (_, kind, flags, *_, alignment, _) in enumerate(headers):
        if kind == _PROGBITS and flags & _ALLOC:
            sections[number] = Section(bodies[number], alignment or 1, [])
    for (_, kind, *_, link, info, _, _), body in zip(headers, bodies, strict=True):
        if kind == _RELA and info in sections:
            sections[info].relocations.extend(_RELOCATION.iter_unpack(body))
        elif kind == _SYMTAB:
            for name, _, _, *rest in _SYMBOL.iter_unpack(body):
                symbols.append(Symbol(bodies[link][name : bodies[link].index(0, name)].decode(), *rest))
    return sections, symbols


def relocate(content: bytearray, place: int, kind: int, address: int) -> None:
    """Make the word at `place` refer to `address`. Both count from the start of `content`."""
    if kind in (_X86_PC32, _X86_PLT32, _ARM_PREL32):
        struct.pack_into("<i", content, place, address - place)
        return
    if kind in (_ARM_JUMP26, _ARM_CALL26):
        assert abs(address - place) < 1 << 27, "the call does not reach"
        bits = (address - place) >> 2 & (1 << 26) - 1
    elif kind == _ARM_PAGE:
        pages = (address >> 12) - (place >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & (1 << 19) - 1) << 5
    else:
        bits = (address & 0xFFF) >> _ARM_LOW_BITS[kind] << 10
    struct.pack_into("<I", content, place, struct.unpack_from("<I", content, place)[0] | bits)


class _Strings(bytearray):
    def __init__(self) -> None:
        super().__init__(1)

    def add(self, text: str) -> int:
        return append(self, text.encode(errors="surrogateescape") + b"\0", 1)


class _File:
    def __init__(self, target: Target, segments: int) -> None:
        self._machine = 62 if target.is_x86 else 183
        self.content = bytearray(_HEADER.size + segments * _SEGMENT.size)
        self._names, self._sections = _Strings(), [bytes(_SECTION.size)]

    def add(
        self,
        name: str,
        kind: int,
        data: bytes | bytearray,
        flags: int = 0,
        alignment: int = 8,
        *,
        shift: int | None = None,
        link: int = 0,
        info: int = 0,
        entry: int = 0,
    ) -> int:
        """Add the next section, and return its offset. If it has an address, that is `shift` more."""
        offset = append(self.content, data, alignment)
        fields = kind, flags, 0 if shift is None else offset + shift, offset, len(data), link, info, alignment, entry
        self._sections.append(_SECTION.pack(self._names.add(name), *fields))
        return offset

    def finish(self, kind: int, segments: Sequence[bytes] = ()) -> bytes:
        name = self._names.add(".shstrtab")
        offset = append(self.content, self._names, 1)
        self._sections.append(_SECTION.pack(name, _STRTAB, 0, 0, offset, len(self._names), 0, 0, 1, 0))
        table, count = append(self.content, b"".join(self._sections), 8), len(self._sections)
        places = 0, _HEADER.size * bool(segments), table
        sizes = _HEADER.size, _SEGMENT.size * bool(segments), len(segments), _SECTION.size, count, count - 1
        headers = _HEADER.pack(b"\x7fELF\2\1\1", kind, self._machine, 1, *places, 0, *sizes) + b"".join(segments)
        self.content[: len(headers)] = headers
        return bytes(self.content)


def _symbols(strings: _Strings, imports: Sequence[str], exports: Exports, start: int) -> bytes:
    """The imports are numbered from 1. The exports are in section 1, at `start`."""
    rows = [(name, 0, 0, 0) for name in imports] + [(name, 1, start + at, n) for name, (at, n) in exports.items()]
    return bytes(_SYMBOL.size) + b"".join(_SYMBOL.pack(strings.add(x), _GLOBAL_FUNCTION, 0, *rest) for x, *rest in rows)


def object_file(target: Target, image: bytearray, calls: Sequence[Call], exports: Exports) -> bytes:
    file, strings, imports = _File(target, 0), _Strings(), sorted({call.name for call in calls})
    file.add(".text", _PROGBITS, image, _ALLOC | _EXECINSTR, _IMAGE_ALIGNMENT)
    file.add(".symtab", _SYMTAB, _symbols(strings, imports, exports, 0), link=3, info=1, entry=_SYMBOL.size)
    file.add(".strtab", _STRTAB, strings, alignment=1)
    rows = (_RELOCATION.pack(place, kind, 1 + imports.index(name), addend) for place, kind, name, addend in calls)
    file.add(".rela.text", _RELA, b"".join(rows), _INFO_LINK, link=2, info=1, entry=_RELOCATION.size)
    file.add(".note.GNU-stack", _PROGBITS, b"", alignment=1)  # Without it, the program's stack would be executable.
    return file.finish(_ET_REL)


def shared_library(target: Target, image: bytearray, calls: Sequence[Call], exports: Exports, name: str) -> bytes:
    """Each call goes to a stub, which jumps to the address that the dynamic linker has put in the offset table."""
    file, strings, imports = _File(target, 4), _Strings(), sorted({call.name for call in calls})
    text = bytearray(image)
    stubs = append(text, bytes(_STUB_BYTES * len(imports)), _STUB_BYTES)
    start = file.add(".text", _PROGBITS, text, _ALLOC | _EXECINSTR, _IMAGE_ALIGNMENT, shift=0)
    tags = [*((_DT_NEEDED, strings.add(each)) for each in _LIBRARIES), (_DT_SONAME, strings.add(name))]
    symbols, count = _symbols(strings, imports, exports, start), len(imports) + len(exports)
    chain = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))  # One bucket has them all.
    room = bytes(_RELOCATION.size * len(imports))
    tags += [
        (_DT_SYMTAB, file.add(".dynsym", _DYNSYM, symbols, _ALLOC, shift=0, link=3, info=1, entry=_SYMBOL.size)),
        (_DT_STRTAB, file.add(".dynstr", _STRTAB, strings, _ALLOC, 1, shift=0)),
        (_DT_HASH, file.add(".hash", _HASH, chain, _ALLOC, shift=0, link=2, entry=4)),
        (_DT_RELA, rows := file.add(".rela.dyn", _RELA, room, _ALLOC, shift=0, link=2, entry=_RELOCATION.size)),
    ]
    tags += [(_DT_SYMENT, _SYMBOL.size), (_DT_STRSZ, len(strings)), (_DT_RELAENT, _RELOCATION.size)]
    entries = b"".join(struct.pack("<qQ", *tag) for tag in (*tags, (_DT_RELASZ, len(room)), (0, 0)))
    shift = _LARGEST_PAGE  # So that the writable part has pages of its own.
    table = file.add(".got", _PROGBITS, bytes(8 * len(imports)), _ALLOC | _WRITE, shift=shift, entry=8)
    dynamic = file.add(".dynamic", _DYNAMIC, entries, _ALLOC | _WRITE, shift=shift, link=3, entry=16)

    content, kind = file.content, _X86_GLOB_DAT if target.is_x86 else _ARM_GLOB_DAT
    for number in range(len(imports)):
        _write_stub(target, content, start + stubs + number * _STUB_BYTES, slot := table + shift + 8 * number)
        _RELOCATION.pack_into(content, rows + number * _RELOCATION.size, slot, kind, 1 + number, 0)
    for call in calls:
        stub = start + stubs + imports.index(call.name) * _STUB_BYTES
        relocate(content, start + call.place, call.kind, stub + call.addend)

    def segment(kind: int, flags: int, low: int, high: int, shift: int, alignment: int) -> bytes:
        return _SEGMENT.pack(kind, flags, low, low + shift, low + shift, high - low, high - low, alignment)

    segments = [
        segment(_PT_LOAD, _READ_EXECUTE, 0, table, 0, _LARGEST_PAGE),
        segment(_PT_LOAD, _READ_WRITE, table, len(content), shift, _LARGEST_PAGE),
        segment(_PT_DYNAMIC, _READ_WRITE, dynamic, len(content), shift, 8),
        segment(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 16),
    ]
    return file.finish(_ET_DYN, segments)


def _write_stub(target: Target, content: bytearray, place: int, slot: int) -> None:
    if target.is_x86:
        content[place : place + 2] = b"\xff\x25"  # jmp *slot(%rip)
        relocate(content, place + 2, _X86_PC32, slot - 4)
    else:
        struct.pack_into("<3I", content, place, 0x90000010, 0xF9400211, 0xD61F0220)  # adrp x16; ldr x17, [x16]; br x17
        relocate(content, place, _ARM_PAGE, slot)
        relocate(content, place + 4, 286, slot)
