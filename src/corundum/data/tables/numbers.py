"""Numbers as they are written in tables: with a decimal point or comma, in groups of thousands, and with units."""

import math
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from corundum.data.tables.spelling import tidy

MARKS = (".", ",")
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".", "\\n"}
_SIGN = re.compile("[$%\u00a2-\u00a5\u0e3f\u20a0-\u20c0]")
"""That of a currency, or per cent."""
_ERROR = re.compile(r"#[¡¿]?[^\W\d][^\d\s]{0,24}(/0)?[!?]?|#{3,}|(err|fehler) ?:\d{3}", re.IGNORECASE)
"""The form that spreadsheets give a failed cell in every language: #DIV/0!, #NV, #¿NOMBRE?, #### or Err:502."""
_PLACEHOLDER = re.compile(r"[-\u2010-\u2015\u2212.*?_/:#]+|[^\W\d](?:(?:\. ?|/)[^\W\d]){1,2}\.?|nat", re.IGNORECASE)
"""Dashes and dots, initials such as n.a., k.A. or N/D, and pandas's missing time."""
_FIGURE = r"(?P<figure>[-+(]?[\d.,]*\d(?:[\d.,'\u2019 ]*\d)?(?:[eE][-+]?\d+)?\)?)"
_UNIT_AFTER = re.compile(rf"{_FIGURE}(?P<unit> ?(?:[^\W\d_]|[°‰/\"])[^\d]{{0,19}}[23]?)")
_UNIT_BEFORE = re.compile(rf"(?P<unit>[^\W\d_]{{1,3}}(?:\.? |\.|\$ ?)){_FIGURE}")
_LONGEST = 64
_ACCOUNTED = re.compile(r"\((.+)\)|(.+)-")
"""A negative number, as accountants write it."""


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<group>[ '\N{{RIGHT SINGLE QUOTATION MARK}}{thousands}])\d{{3}}((?P=group)\d{{3}})*"
    whole += r"|[1-9]\d?,(\d\d,)+\d{3}" if decimal == "." else ""  # As in India: 12,34,567.
    return re.compile(rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Number(NamedTuple):
    value: float
    """NaN if it is missing. A percentage is a share."""
    unit: str = ""

    @property
    def has_word(self) -> bool:
        """Whether its unit is more than a sign, so that it might be a code such as 4G."""
        return bool(self.unit) and not _SIGN.fullmatch(self.unit)


def parse_number(cell: str, decimal: str) -> Number | None:
    """None for a cell that is no number, and does not say that its value is missing."""
    text = tidy(cell).replace("\N{MINUS SIGN}", "-")
    if (folded := text.casefold()) in _MISSING or is_failure(text):
        return Number(math.nan)
    if folded.lstrip("+-") in ("inf", "infinity"):
        return Number(math.inf)
    sign = _SIGN.search(text)
    if (value := _value(_SIGN.sub("", text).strip() if sign else text, decimal)) is not None:
        return Number(value / 100, "%") if "%" in text else Number(value, sign[0] if sign else "")
    match = len(text) <= _LONGEST and (_UNIT_AFTER.fullmatch(text) or _UNIT_BEFORE.fullmatch(text))
    if match and (value := _value(match["figure"], decimal)) is not None:
        return Number(value, match["unit"].strip().removesuffix("."))
    return None


def _value(text: str, decimal: str) -> float | None:
    if accounted := _ACCOUNTED.fullmatch(text):
        text = f"-{accounted[1] or accounted[2]}"
    if not (match := _PATTERNS[decimal].fullmatch(text)):
        return None
    return float(text.replace(match["group"] or ("," if decimal == "." else " "), "").replace(decimal, "."))


def is_number(cell: str) -> bool:
    """With either decimal mark, and with no word."""
    if cell.replace(".", "", 1).isdecimal():
        return True
    numbers = (parse_number(cell, mark) for mark in MARKS)
    return any(number and not math.isnan(number.value) and not number.has_word for number in numbers)


def is_gap(cell: str) -> bool:
    """Whether it stands for a missing value, if it is among numbers or dates. Among texts it may be one of them."""
    text = tidy(cell)
    return text.casefold() in _MISSING or bool(_PLACEHOLDER.fullmatch(text) or _ERROR.fullmatch(text))


def is_failure(text: str) -> bool:
    """Whether it can only be a spreadsheet's error. #NV might be a tag."""
    return bool(_ERROR.fullmatch(text)) and (
        ":" in text or (text == text.upper() and ("/" in text or text[-1] in "!?#"))
    )


def failures(texts: Collection[str]) -> set[str]:
    """Those of a column's texts that are errors. One that might be a tag is, unless others start with # as well."""
    certain = set(filter(is_failure, texts))
    tags = [text for text in texts if text.startswith("#") and text not in certain]
    return certain | {text for text in tags if len(tags) == 1 and text.isupper() and _ERROR.fullmatch(text)}


def same_unit(one: str, other: str) -> bool:
    """Also in the singular and the plural, as with month and months, or mese and mesi, but not m and mm."""
    short, long = sorted((one.casefold(), other.casefold()), key=len)
    stem = next((place for place, letter in enumerate(short) if letter != long[place]), len(short))
    if stem >= max(3, len(short) - 1):
        return len(long) - len(short) <= 2
    return short == long or (len(short) > 1 and long == f"{short}s")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that more of the cells can only be read with. 1.234 shows nothing, as it may be a thousand and more."""
    lead = sum((parse_number(cell, ".") is not None) - (parse_number(cell, ",") is not None) for cell in cells)
    return None if not lead else "." if lead > 0 else ","
