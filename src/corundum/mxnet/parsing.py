"""An operator's attributes, read by their annotated type from Python's values or from a graph's strings."""

import operator
from collections.abc import Callable
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

import numpy as np

from corundum.mxnet.context import Context

Parser: TypeAlias = Callable[[Any], Any]

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def parser_for(annotation: Any) -> Parser:
    """What turns a value, or its text, into one of this type. It raises `ValueError` or `TypeError` if it is none."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        (member,) = (member for member in members if member is not NoneType)
        return partial(_optional, parser_for(member))
    if origin is Literal:
        return partial(_choice, members)
    if origin is tuple:
        return partial(_tuple, parser_for(members[0]))
    return _SCALARS[annotation]


def describe(annotation: Any) -> str:
    """A type in the words of an error message."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(describe, members))
    if origin is Literal:
        return f"one of {', '.join(map(repr, members))}"
    if origin is tuple:
        return f"a tuple, each item {describe(members[0])}"
    return _DESCRIPTIONS[annotation]


def as_text(value: Any) -> str:
    """A value as MXNet writes it into a graph."""
    if isinstance(value, np.dtype | type):
        return str(np.dtype(value).name)
    if isinstance(value, tuple | list):
        return str(type(value)(item.item() if isinstance(item, np.generic) else item for item in value))
    return str(value)


def _optional(parse: Parser, value: Any) -> Any:
    return None if value is None or (isinstance(value, str) and value.strip() in ("None", "")) else parse(value)


def _choice(choices: tuple[str, ...], value: Any) -> str:
    return choices[choices.index(as_text(value).strip())]


def _tuple(parse: Parser, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        text = value.strip()
        items = (text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text).split(",")
        value = items if items[-1].strip() else items[:-1]
    elif isinstance(value, int | float | np.generic):
        value = (value,)
    return tuple(map(parse, value))


def _integer(value: Any) -> int:
    return int(value.strip().removesuffix("L")) if isinstance(value, str) else operator.index(value)  # Python 2's long.


def _truth(value: Any) -> bool:
    if (text := str(value).strip().lower()) not in _TRUTHS:
        raise ValueError(text)
    return _TRUTHS[text]


def _context(value: Any) -> Context:
    return value if isinstance(value, Context) else Context.parse(str(value))


_SCALARS: dict[Any, Parser] = {int: _integer, float: float, bool: _truth, str: as_text, Context: _context}
_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "True or False",
    str: "a string",
    Context: "a context",
    NoneType: "None",
}
