"""The manual's pages, as a Markdown parser sees them."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
WRITTEN = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = sorted((ROOT / "docs" / "api").glob("*.md"))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.relative_to(ROOT).as_posix() for page in pages])


class Block(NamedTuple):
    line: int
    code: str
    output: str | None
    """The `text` block straight after it."""
    runs: bool
    """False after a comment such as `<!-- not run: needs a GPU -->`."""


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    found = tokens(page)
    for before, token, after in zip(found, found[1:], [*found[2:], None], strict=False):
        if token.type == "fence" and token.info in languages:
            output = after.content if after and after.type == "fence" and after.info == "text" else None
            yield Block(token.map[0] + 2, token.content, output, not before.content.startswith("<!-- not run: "))


def _inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def spans(page):
    """Whatever stands in backticks."""
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    return [target for token in _inline(page) for name, target in token.attrs.items() if name in ("href", "src")]


@cache
def anchors(page):
    """By GitHub's rule, which numbers the headings that repeat."""
    found = tokens(page)
    headings = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def columns(page, heading):
    """What stands in backticks in each table's column with this heading."""
    cells, wanted = [], None
    for before, token in zip(tokens(page), tokens(page)[1:], strict=False):
        if token.type == "thead_open":
            wanted = None
        elif token.type == "tr_open":
            column = -1
        elif before.type in ("th_open", "td_open"):
            column += 1
            if before.type == "th_open" and token.content == heading:
                wanted = column
            elif column == wanted:
                cells += [child.content for child in token.children if child.type == "code_inline"]
    return cells
