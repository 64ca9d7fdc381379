import ctypes
from dataclasses import replace

from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Kernel
from corundum.ir.dtypes import int64
from corundum.native.targets import TARGETS, can_run
from libraries import runs_libraries


@runs_libraries
def test_each_feature_is_found_where_llvm_finds_it():
    features = sorted({x for target in TARGETS.values() if target.is_x86 for x in target.features.split(",")})
    k = Kernel(host := llvm.host())
    found = [can_run(k, replace(host, features=f"+avx,{feature}")).astype(int64) for feature in features]
    k.leave(sum(each << bit for bit, each in enumerate(found)))
    code = llvm.load(llvm.object_code(k.source("test_features"), host), "test_features")
    bits = ctypes.CFUNCTYPE(ctypes.c_int64)(code.address)()
    assert {x for bit, x in enumerate(features) if bits >> bit & 1} == set(features) & set(host.features.split(","))
