"""Plots of a run's curves and of its confusion matrix. They need the `plot` extra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from corundum.storage.atomic import replacing
from corundum.training.metrics import Metrics, format_number

_TRAINING, _HELD_OUT, _FAINT = "#3b75af", "#d9730d", "#777777"
_TITLES = {"loss": "Loss", "accuracy": "Accuracy", "mean_absolute_error": "Mean absolute error"}
_MAX_ANNOTATED_CLASSES = 25
"""Classes, up to which a matrix has room for its numbers."""
_LONGEST_NAME = 26
_FONT = "DejaVu Sans"  # It comes with Matplotlib.
_STYLE = {
    "text.parse_math": False,  # A class may be called "$5 to $10".
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.edgecolor": _FAINT,
    "legend.frameon": False,
}


def available() -> bool:
    return find_spec("matplotlib") is not None


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """A figure of so many inches. It needs no screen, and neither reads nor changes the program's own style."""
    with import_module("matplotlib.style").context(["default", _STYLE]):
        fig = import_module("matplotlib.figure").Figure(figsize=(width, height), dpi=120)
        yield fig
        with replacing(path) as file:
            fig.savefig(file, format="png", bbox_inches="tight", pad_inches=0.2)  # It grows to hold every label.


def draw_curves(path: Path, history: Sequence[Metrics], kept: int) -> None:
    """A panel for each main metric. `kept` is the epoch whose weights the model has."""
    parts = [
        ("training", _TRAINING, history),
        ("held-out", _HELD_OUT, [each.get("validation", {}) for each in history]),
    ]
    keys = [key for key in _TITLES if any(key in records[0] for *_, records in parts)]
    epochs = [record["epoch"] for record in history]
    with _figure(path, 5.5 * len(keys), 4) as fig:
        for key, axes in zip(keys, fig.subplots(1, len(keys), squeeze=False)[0], strict=True):
            drawn: list[float] = []
            for name, colour, records in parts:
                if key in records[0]:
                    values = [record[key] for record in records]
                    marker = "o" if len(epochs) <= 30 else ""
                    label = f"{name}  {format_number(values[kept - 1])}"
                    axes.plot(epochs, values, color=colour, marker=marker, markersize=4, label=label)
                    drawn += values
            if kept < len(epochs):
                axes.axvline(kept, color=_FAINT, linestyle=":", label=f"kept: epoch {kept}")
            if key != "accuracy" and 0 < 30 * min(drawn) < max(drawn):
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.tick_params(axis="y", which="minor", labelleft=False)
            axes.set(title=_TITLES[key], xlabel="epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
            axes.legend()


def draw_confusion(path: Path, metrics: Metrics) -> None:
    """Colours are shares of a row, so that a rare class shows as clearly as a common one."""
    counts, names = np.array(metrics["confusion"]), [each["name"] for each in metrics["classes"]]
    families, missing = _fonts("".join(filter(str.isprintable, "…" + "".join(names))))
    names = [_label(name, missing) for name in names]
    shares, classes = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), len(names)
    numbered = classes <= _MAX_ANNOTATED_CLASSES
    side = max(3.2, classes * (0.48 if numbered else 0.125), 0 if numbered else 7)
    points, longest = min(10, 0.8 * 72 * side / classes), max(map(len, names))
    level = longest * points / 105 < side / classes
    with _figure(path, side, side) as fig:
        axes = fig.add_axes((0, 0, 1, 1))
        # The root lifts the rare mistakes out of the white.
        norm = import_module("matplotlib.colors").PowerNorm(0.5, 0, 1)
        image = axes.imshow(shares, cmap="Blues", norm=norm, interpolation="nearest")
        slant = {} if level else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(classes), names, fontsize=points, **(slant if numbered or level else {"rotation": 90}))
        axes.set_yticks(range(classes), names, fontsize=points)
        axes.tick_params(length=0, labelfontfamily=families)
        for edge in () if numbered else np.arange(4.5, classes - 1, 5):  # Guides, from a cell to its names.
            axes.axhline(edge, color=_FAINT, linewidth=0.3, alpha=0.5)
            axes.axvline(edge, color=_FAINT, linewidth=0.3, alpha=0.5)
        title = f"Accuracy {metrics['accuracy']:.4f} on {counts.sum():,} held out"
        axes.set(title=title, xlabel="predicted class", ylabel="true class")
        for row, column in np.argwhere(counts) if numbered else ():
            colour = "white" if shares[row, column] > 0.36 else "black"
            size = min(10, 100 * side / classes / len(f"{counts.max():,}"))
            axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, fontsize=size)
        bar = axes.inset_axes((1 + 0.15 / side, 0, 0.15 / side, 1))
        ticks = [0, 0.01, 0.1, 0.25, 0.5, 0.75, 1]
        fig.colorbar(image, cax=bar, ticks=ticks, format="{x:.0%}", label="share of the true class")


def _fonts(text: str) -> tuple[list[str], set[str]]:
    """The font families that `text` needs, and those of its characters that no font here has."""
    manager = import_module("matplotlib.font_manager")
    regular = (font.name for font in manager.fontManager.ttflist if font.weight == 400)
    others = sorted(name for name in regular if not name.startswith("Last Resort"))  # That one has only boxes.
    families, missing = [], set(text)
    for family in dict.fromkeys([_FONT, *others]):
        if not missing:
            break
        with suppress(OSError, RuntimeError, ValueError):  # A font may be damaged, or gone.
            known = manager.get_font(manager.findfont(manager.FontProperties(family=[family]))).get_charmap()
            if found := {each for each in missing if ord(each) in known}:
                families.append(family)
                missing -= found
    return families or [_FONT], missing


def _label(name: str, missing: set[str]) -> str:
    """A short name, with a character's number where a font would show an empty box."""
    label = "".join(each if each.isprintable() and each not in missing else ascii(each)[1:-1] for each in name)
    half = _LONGEST_NAME // 2  # Names often differ only at their ends.
    return label if len(label) <= _LONGEST_NAME else f"{label[: half - 1]}…{label[-half:]}"
