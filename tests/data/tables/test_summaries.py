import numpy as np
import pytest

from corundum.data import open_data
from corundum.data.tables import sheet

VALUES = np.random.default_rng(0).normal(50, 9, (1200, 3)).round(1)
DESCRIBE = {
    "count": len,
    "mean": np.mean,
    "std": lambda x: np.std(x, ddof=1),
    "min": min,
    **{f"{n}%": lambda x, n=n: np.percentile(x, n) for n in (25, 50, 75)},
    "max": max,
}
SUMMARIES = [
    {"Min": min, "Max": max},
    {"Maximum:": max},
    {"Average": np.mean},
    {"Median": np.median, "Std. dev.": np.std},
    {"Total": sum, "Min": min, "Max": max},
    {"Мин": min, "Макс": max, "Итого": sum},
    {"kleinster Wert": min, "größter Wert": max},
    DESCRIBE,
]


def lines(labels, rows):
    return "".join(f"{label},{a:.2f},{b:.2f},{y:.2f}\n" for label, (a, b, y) in zip(labels, rows, strict=True))


def opened(tmp_path, text):
    (tmp_path / "a.csv").write_text(f"name,a,b,y\n{text}", encoding="utf-8")
    return open_data(tmp_path / "a.csv", validation=0)


@pytest.mark.parametrize("summary", SUMMARIES, ids=", ".join)
@pytest.mark.parametrize(("count", "on_top"), [(8, False), (40, False), (40, True), (1200, False)])
@pytest.mark.parametrize("kinds", [3, 1200])
def test_rows_of_statistics_are_no_samples(tmp_path, monkeypatch, summary, count, on_top, kinds):
    monkeypatch.setattr(sheet, "_BLOCK_CELLS", 1)
    body = lines((f"item {n % kinds}" for n in range(count)), VALUES[:count])
    extra = lines(summary, [list(map(statistic, VALUES[:count].T)) for statistic in summary.values()])
    found = opened(tmp_path, extra + body if on_top else body + extra)
    assert (found.preprocessing, len(found.training)) == (opened(tmp_path, body).preprocessing, count)


@pytest.mark.parametrize(
    ("labels", "rows"),
    [(["Min", "Max"], VALUES[40:42]), (["Q1", "Q2"], VALUES[40:42]), (["Zoe"], [VALUES[:40].max(0)])],
)
def test_rows_that_only_resemble_them_stay(tmp_path, labels, rows):
    body = lines((f"item {n}" for n in range(40)), VALUES[:40])
    assert len(opened(tmp_path, body + lines(labels, rows)).training) == 40 + len(labels)
