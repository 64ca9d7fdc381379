"""Puts the emulated cuBLASLt and cuDNN where the real ones stand."""

import sys
from functools import cache

from cuda import pathfinder

from emulation.cublaslt import CublasLt
from emulation.cudnn import Cudnn


@cache
def emulated_libraries(driver):
    """One pair for a driver, as handles and descriptors outlive a test."""
    return CublasLt(driver), Cudnn(driver)


def install(driver, monkeypatch):
    cublaslt, cudnn = emulated_libraries(driver)
    monkeypatch.setitem(sys.modules, "nvmath.bindings.cublasLt", cublaslt)
    monkeypatch.setitem(sys.modules, "cudnn", cudnn)
    load = pathfinder.load_nvidia_dynamic_lib
    monkeypatch.setattr(
        pathfinder,
        "load_nvidia_dynamic_lib",
        lambda name: name in ("cublasLt", "cudart", "nvrtc", "cudnn") or load(name),
    )
