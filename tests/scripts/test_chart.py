from xml.etree import ElementTree

import chart

PAGE = """Some words.

| Model | Eager PyTorch, ms | Fastest peer, ms | Back end |
|---|---|---|---|
| `a-tune` | 8 | `torch.compile` 6 | 3.0 |
| `b-infer` | 4 | R&D Runtime 4 | 1.0 |

| Another | table |
"""


def test_the_committed_chart_shows_the_table():
    assert chart.CHART.read_text(encoding="utf-8") == chart.svg(), "Run: python scripts/chart.py"


def test_bars_are_to_scale():
    svg = ElementTree.fromstring(chart.draw(chart.read(PAGE)))
    long, short = (float(bar.get("width")) for bar in svg.findall("{*}rect"))
    assert long == 3 * short > 0
    assert {"Fine-tuning", "a", "torch.compile", "Inference", "b", "R&D Runtime"} <= set(svg.itertext())
