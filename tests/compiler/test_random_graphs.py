"""The first few random programs. `random_graphs/__init__.py` has the command that runs any others."""

import pytest

from compiler.random_graphs.comparison import check
from compiler.random_graphs.programs import program
from compiler.random_graphs.resizing import resized


@pytest.mark.parametrize("seed", range(100))
def test_random_program(seed):
    source = resized(program(seed), seed) or program(seed)
    print(source)  # pytest shows it if the test fails.
    check(source, seed)
