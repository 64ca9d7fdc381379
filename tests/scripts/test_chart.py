from xml.etree import ElementTree

import chart

PAGE = """Some words.

| Workload | corundum, ms | Fastest peer, ms | Ratio | Goal |
|---|---|---|---|---|
| `a-train` | 2 | `torch.compile` 6 | 3.0 | 2.0 |
| `b-infer` | 4 | R&D Runtime 4 | **1.0** | 1.5 |

| Another | table |
"""


def test_the_committed_chart_shows_the_table():
    assert chart.CHART.read_text(encoding="utf-8") == chart.picture(), "Run: python scripts/chart.py"


def test_bars_and_goals_are_to_scale_and_a_miss_is_hollow():
    svg = ElementTree.fromstring(chart.draw(chart.read(PAGE)))
    met, missed = svg.findall("{*}rect")[-2:]
    left, unit = float(missed.get("x")), float(missed.get("width"))
    assert float(met.get("width")) == 3 * unit
    assert float(missed.get("fill-opacity")) < float(met.get("fill-opacity"))
    goals = [path.get("d") for path in svg.findall("{*}path") if path.get("stroke") == chart.GOAL][-2:]
    assert [(float(path[1:].split()[0]) - left) / unit for path in goals] == [2.0, 1.5]
    assert {"Training", "a", "torch.compile", "Inference", "b", "R&D Runtime"} <= set(svg.itertext())
