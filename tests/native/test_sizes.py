import ctypes
import math

import numpy as np
import pytest

from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Kernel
from corundum.ir.dtypes import float64, int64
from corundum.ir.symbolic import Scope, maximum, minimum
from corundum.native.coverage import Conditions
from corundum.native.sizes import emit_sizes


def numbers(a, b, least=min, most=max):
    whole = [a * a * b - 3 * a + 2**40, (a - 20) // b, (a - 20) % 7, least(a, b), most(a - b, 2)]
    whole += [rounding((a - 9) / 4) for rounding in (math.floor, math.ceil, math.trunc, round)]
    return whole, [a / b, a**-0.5, b**-2, abs(3.5 - a), (a - 7.5) // 2, (a - 7.5) % -2, 1 / (a - 5.0)]


def test_machine_code_computes_what_python_does():
    scope = Scope()
    a, b = scope.symbol("a", 10, (2, 100)), scope.symbol("b", 3, (2, 100))
    whole, floats = numbers(a, b, minimum, maximum)
    assert a != 2 * b
    assert a * 0.5 < 12
    conditions = Conditions({1: 1}, [(scope, [2, 0])])
    emit_sizes(k := Kernel(llvm.host()), conditions, [*((x, int64) for x in whole), *((x, float64) for x in floats)])
    code = llvm.load(llvm.object_code(k.source("test_sizes"), llvm.host()), "test_sizes")
    function, out = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 2)(code.address), np.zeros(16, int64)
    for b, fixed, a in np.ndindex(6, 2, 30):
        holds = fixed == 1 and 2 <= a < 24 and b >= 2 and a not in (2 * b, 5)
        assert function((ctypes.c_int64 * 3)(b, fixed, a), out.ctypes.data) == holds
        if holds:
            whole, floats = numbers(a, b)
            assert out[:9].tolist() == whole
            assert out[9:].view(float64).tolist() == pytest.approx(floats, rel=1e-15)
