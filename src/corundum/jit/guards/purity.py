"""What is known about native code and about libraries' objects. Whatever is not named here counts as impure."""

import sys
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

from corundum.libraries import LOGGERS, NUMERICAL, PROGRESS_BARS, is_library, package_of


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_MODULES = NUMERICAL | _names("""
    abc array ast binascii bisect blake2 builtins bz2 cmath codecs collections contextvars csv datetime decimal
    functools hashlib heapq itertools json lzma math md5 opcode operator pickle random re sha1 sha2 sha256 sha3 sha512
    sre stat statistics string struct tokenize types typing unicodedata warnings weakref zlib zoneinfo pydantic_core
""")
"""Their native functions and methods read nothing but their arguments. The leading underscore is left out."""

_IMPURE_FUNCTIONS = _names("""
    builtins.input builtins.eval builtins.exec builtins.globals numpy.fromfile thread.locked
    datetime.now datetime.utcnow datetime.today
""")
"""The exceptions in those modules."""

_HARMLESS_MODULES = _names("gc sys thread")
"""They answer about the interpreter, and libraries call them for their own bookkeeping."""
_HARMLESS_FUNCTIONS = _names("""
    posix.fspath posix._path_normpath posix._path_splitroot_ex posix.cpu_count posix.sched_getaffinity posix.getpid
    nt.fspath nt._path_normpath nt._path_splitroot_ex nt.cpu_count nt.getpid time.sleep
    io.text_encoding io.write io.writelines io.flush io.close io.__enter__ io.__exit__ io.isatty io.fileno
""")
GUARDED_FUNCTIONS = _names("thread.get_ident thread.get_native_id posix.getpid nt.getpid")
"""They take no arguments and are quick, so a guard can call them again."""
_STARTS_THREADS = _names("thread.start_new_thread thread.start_joinable_thread")

_SELF_CONTAINED = NUMERICAL | _names("""
    argparse collections configparser contextlib dataclasses enum fractions functools inspect json numbers operator
    optparse pprint re statistics string textwrap types typing uuid weakref weakrefset
""")
"""An object of one of their Python classes keeps all its state in its attributes."""

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def home_of(item: Any) -> str:
    """The package that defines a class or a function, with `_json` counted as `json`."""
    home = package_of(getattr(item, "__module__", None)).lstrip("_")
    # An extension's class that names no module says "builtins", but unlike those is made at run time.
    return "" if home == "builtins" and isinstance(item, type) and item.__flags__ & _HEAP_TYPE else home


def defining_class(function: BuiltinFunctionType) -> type | None:
    """For a native method, the class that it comes from."""
    if (owner := function.__self__) is None or isinstance(owner, ModuleType):
        return None
    classes = (*owner.__mro__, *type(owner).__mro__) if issubclass(type(owner), type) else type(owner).__mro__  # type: ignore[attr-defined]
    return next((each for each in classes if function.__name__ in vars(each) and is_native(each)), None)


def qualified_name(function: BuiltinFunctionType) -> str:
    owner = defining_class(function)
    home = home_of(function if owner is None else owner)
    if not home and isinstance(function.__self__, ModuleType):
        home = package_of(function.__self__.__name__).lstrip("_")
    return f"{home}.{function.__name__}"


def is_pure(function: BuiltinFunctionType) -> bool:
    """Whether a native function or method gives the same answer whenever it has the same arguments, or only prints."""
    name = qualified_name(function)
    home = name.partition(".")[0]
    if name in _IMPURE_FUNCTIONS or name in _STARTS_THREADS:
        return False
    # Static methods, such as `str.maketrans`, do not tell where they come from.
    builtin = not home and function.__qualname__.partition(".")[0] in vars(sys.modules["builtins"])
    return builtin or home in _PURE_MODULES or home in _HARMLESS_MODULES or name in _HARMLESS_FUNCTIONS


def is_native(kind: type) -> bool:
    """Whether the class is written in C."""
    if kind.__flags__ & _IMMUTABLE_TYPE:
        return True
    methods = (each for each in vars(kind).values() if type(each) in (MethodDescriptorType, WrapperDescriptorType))
    return any(each.__objclass__ is kind for each in methods)


def library_classes(kind: type) -> list[type]:
    """Its bases that are written in a library's Python, and whose methods may read attributes that nobody names."""
    bases = (base for base in kind.__mro__ if is_library(base.__module__) and base.__module__ != "collections.abc")
    return [base for base in bases if home_of(base) != "corundum" and any(map(_is_public_method, vars(base).items()))]


def _is_public_method(entry: tuple[str, Any]) -> bool:
    return type(entry[1]) is FunctionType and (not entry[0].startswith("_") or entry[0] in ("__getitem__", "__call__"))


def is_self_contained(kind: type) -> bool:
    return home_of(kind) in _SELF_CONTAINED


def is_output(kind: type) -> bool:
    """Whether its objects are loggers or progress bars."""
    return any(package_of(base.__module__) in LOGGERS | PROGRESS_BARS for base in kind.__mro__)


def is_extension(item: Any) -> bool:
    """Whether it is an object or a function of a C extension of which nothing is known."""
    kind = type(item)
    if kind.__name__ == "cython_function_or_method":
        return not _is_known(item)
    foreign_function = callable(item) and home_of(kind) == "ctypes"
    return foreign_function or any(not _is_known(base) and is_native(base) for base in kind.__mro__)


def _is_known(item: Any) -> bool:
    return home_of(item) in _PURE_MODULES or (home_of(item) != "" and is_library(item.__module__))
