import subprocess
import sys

import pytest

import corundum as cr


def test_every_exported_name_is_there():
    assert [name for name in cr.__all__ if not hasattr(cr, name)] == []
    with pytest.raises(AttributeError, match="randn"):
        _ = cr.randn


def test_importing_loads_neither_the_compiler_nor_llvm():
    program = "import sys, corundum; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "corundum" in loaded
    assert {"llvmlite", "corundum.compiler", "corundum.nn"}.isdisjoint(loaded)


def test_a_name_may_be_first_used_inside_a_trace():
    program = """
import corundum as cr
step = cr.compile(lambda x: cr.where(x > 1, cr.nn.functional.relu(x), cr.zeros_like(x)))
for _ in range(3):
    print(step(cr.asarray([1.0, 2.0])).tolist(), step.retraces)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed == "[0.0, 2.0] []\n" * 3
