"""The spellings of a cell's text that mean the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal

_FIGURES = re.compile(r"\W*\d[\d\W]*")
_PROTECTED = re.compile(r"=\"(.*)\"|'(\d.*)")
"""How exports keep a spreadsheet from taking a code for a number."""
_NUMERAL = re.compile(r"[-+]?\d{1,20}([.,](\d{1,2}|\d{4,8}))?|[-+]?\d([.,]\d{1,20})?e\+\d\d?")
"""Not 1,000 or 1.000, which may be one or a thousand."""
_TRUE = "true wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda pravda igaz doğru истина"
_FALSE = "false falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda hamis yanliş ложь"
TRUTHS = dict.fromkeys(_TRUE.split(), "1") | dict.fromkeys(_FALSE.split(), "0")
"""A spreadsheet saves true and false in the language of its menus."""


def tidy(text: str) -> str:
    """Without padding, and with one spelling of accents and of full-width characters."""
    if text.isascii() and text.isalnum():
        return text
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def has_figures(cells: Iterable[str]) -> bool:
    """Whether any is a number, a date or a time."""
    return any(map(_FIGURES.fullmatch, cells))


def category_of(spelling: str) -> str:
    """Case and a final full stop do not count, except in what is as short as a letter or a symbol, such as a and A."""
    return spelling.casefold().removesuffix(".") if len(spelling) > 2 or spelling.casefold() == "no" else spelling


def code_of(category: str) -> str:
    """What stays when another program respells a category: 007, 7 and 7.0 are 7, and TRUE is 1."""
    if protected := _PROTECTED.fullmatch(category):
        category = protected[1] or protected[2] or ""
    if _NUMERAL.fullmatch(category):
        return f"{Decimal(category.replace(',', '.')).normalize():f}"
    return TRUTHS.get(category, category)


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each spelling, the commonest of its category. Codes with a fraction stay apart, as 1.1 and 1.10 may."""
    by_code, usual = dict[str, str](), dict[str, str]()
    for spelling, _ in Counter(counts).most_common():
        code = code_of(category := category_of(spelling))
        usual[spelling] = by_code.setdefault(category if "." in code else code, spelling)
    return usual
