"""A process has either real GPUs or emulated ones, as compiled functions keep blueprints for a device's name."""

import sys
from functools import cache

import pytest

import corundum as cr
from corundum.backends import cuda
from corundum.backends.cuda.runtime import driver, lazy_scalar, modules
from corundum.tensor import constants

if sys.platform == "linux":
    from emulation import libraries
    from emulation.driver import Driver
else:
    collect_ignore_glob = ["*"]  # NVIDIA's compiler, and so the emulation, is installed only on Linux.

has_hardware = cache(cr.cuda.is_available)


@cache
def emulation():
    """The driver, and the back ends that have been opened on it."""
    return Driver(), {}


@pytest.fixture
def emulated(monkeypatch):
    if has_hardware():
        pytest.skip("There is a real GPU. To test on the emulated ones, hide it with CUDA_VISIBLE_DEVICES=")
    (emulator, backends), ptx_of = emulation(), modules.ptx_of

    def noting(entry):
        name, ptx = ptx_of(entry)
        emulator.entries[name] = entry
        return name, ptx

    monkeypatch.setattr(driver, "_binding", lambda: emulator)
    monkeypatch.setattr(modules, "ptx_of", noting)
    monkeypatch.setattr(cuda, "_backends", backends)
    libraries.install(emulator, monkeypatch)
    try:
        yield emulator
        for backend in backends.values():
            cr.cuda.synchronize(backend.device)  # What is still queued may break a rule too.
        lazy_scalar.fetch_all()
    finally:
        cr.manual_seed(0)  # The random state may be on a GPU that is about to vanish.
        driver.api.cache_clear()
        constants._number_storage.cache_clear()


@pytest.fixture(params=["emulated", pytest.param("hardware", marks=pytest.mark.hardware)])
def gpu(request):
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    elif not has_hardware():
        pytest.skip("This needs an NVIDIA GPU, and there is none.")
    yield "cuda:0"
    cr.cuda.set_tf32(False)
