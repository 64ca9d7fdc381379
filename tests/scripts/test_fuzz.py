"""The fuzzer's readers on a few seeded mutations, without atheris."""

import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

script = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "fuzz.py")))


@pytest.mark.parametrize("name", script.READERS)
def test_a_damaged_file_loads_or_raises_a_format_error(name, tmp_path):
    reader, chance = script.READERS[name], random.Random(0)
    seeds = list(reader.seeds())
    damaged = [script.mutated(chance.choice(seeds), seeds, reader.is_text, chance) for _ in range(80)]
    assert {script.attempt(reader, content, tmp_path / "input") for content in damaged} == {True, False}
