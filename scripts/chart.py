"""Draws docs/benchmark.svg from the table of published models in docs/performance.md."""

import math
import re
from html import escape
from itertools import dropwhile, groupby, takewhile
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE, CHART = DOCS / "performance.md", DOCS / "benchmark.svg"

TITLE, TIMES = "Times as fast as the fastest peer, with the torch.compile back end", "\N{MULTIPLICATION SIGN}"
# Middle tones, which show on white and on black: an image cannot know the colour of the page around it.
INK, BAR = "#777d86", "#3b8bd9"
WIDTH, LEFT, RIGHT, TOP, ROW, GAP = 760, 200, 560, 58, 21, 10


class Result(NamedTuple):
    workload: str
    peer: str
    ratio: float

    @property
    def group(self) -> str:
        return "Fine-tuning" if self.workload.endswith("-tune") else "Inference"

    @property
    def label(self) -> str:
        return self.workload.removesuffix("-tune").removesuffix("-infer")


def read(page: str) -> list[Result]:
    lines = dropwhile(lambda line: not line.startswith("| Model |"), re.sub(r"[`*]", "", page).splitlines())
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in takewhile(str.strip, lines))
    return [
        Result(row["Model"], row["Fastest peer, ms"].rpartition(" ")[0], float(row["Back end"]))
        for row in (dict(zip(header, cells, strict=True)) for cells in rows)
    ]


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:g}" y="{y + 4.5:g}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def rule(x: float, top: float, bottom: float, colour: str, width: float, opacity: float = 1) -> str:
    return f'<path d="M{x:g} {top:g}V{bottom:g}" stroke="{colour}" stroke-width="{width:g}" opacity="{opacity:g}"/>'


def bar(left: float, right: float, y: float) -> str:
    return f'<rect x="{left:g}" y="{y - 6:g}" width="{right - left:g}" height="12" fill="{BAR}"/>'


def draw(results: list[Result]) -> str:
    most = math.ceil(max(result.ratio for result in results))

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * ratio / most, 1)

    rows, y = [], TOP
    for group, members in groupby(results, lambda result: result.group):
        y += GAP
        rows.append(text(8, y, group, weight="bold"))
        for result in members:
            rows += [
                text(LEFT - 8, y, result.label, "end"),
                bar(LEFT, x(result.ratio), y),
                text(RIGHT + 14, y, f"{result.ratio:.2f}{TIMES}", weight="bold"),
                text(RIGHT + 64, y, result.peer),
            ]
            y += ROW

    grid = [rule(x(ratio), TOP - 4, y - 6, INK, 1, opacity=0.3) for ratio in range(most + 1)]
    scale = [text(x(ratio), TOP - 15, f"{ratio}{TIMES}", "middle") for ratio in range(2, most + 1)]
    level = [rule(x(1), TOP - 4, y - 6, INK, 2), text(x(1), TOP - 15, f"1{TIMES}", "middle", "bold")]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" role="img"'
        f' font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"><title>{TITLE}</title>'
    )
    return "\n".join([opening, text(8, 16, TITLE, weight="bold"), *grid, *scale, *rows, *level, "</svg>\n"])


def svg() -> str:
    return draw(read(PAGE.read_text(encoding="utf-8")))


if __name__ == "__main__":
    CHART.write_text(svg(), encoding="utf-8", newline="\n")
