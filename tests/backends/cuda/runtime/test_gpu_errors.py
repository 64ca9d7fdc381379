"""Whatever stands between a user and a GPU is named, and nothing falls back to the CPU."""

import multiprocessing
import sys

import pytest

import corundum as cr
from corundum.backends import cuda
from corundum.backends.cuda.runtime import driver


@pytest.fixture
def unopened():
    """Patches for a process that has not used a GPU yet. They are undone before the emulation ends."""
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(cuda, "_backends", {})
        driver.api.cache_clear()
        yield patches
    driver.api.cache_clear()


def refuses(message):
    assert not cr.cuda.is_available()
    assert cuda.describe()["cuda"].startswith("not available")
    with pytest.raises(cr.DeviceError, match=message):
        cr.ones(3).to("cuda")


def test_without_the_extra(unopened):
    unopened.setitem(sys.modules, "cuda.bindings.driver", None)
    refuses(r'pip install "\.\[cuda\]"')


def test_without_a_driver(unopened):
    if cr.cuda.is_available():
        pytest.skip("This machine has a GPU.")
    refuses("nvidia-smi")


def test_with_no_gpu_visible(emulated, unopened):
    unopened.setattr(emulated, "cuInit", lambda _: (emulated.CUresult.CUDA_ERROR_NO_DEVICE,))
    refuses("CUDA_ERROR_NO_DEVICE.*CUDA_VISIBLE_DEVICES")


def test_with_an_old_driver(emulated, unopened):
    unopened.setattr(emulated, "version", 12040)
    refuses(r"supports CUDA 12\.4.*Update the driver")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:0 ", "CUDA"])
def test_an_unknown_name(name):
    with pytest.raises(cr.DeviceError, match="The devices are 'cpu', 'cuda'"):
        cr.ones(3, device=name)


def test_an_unknown_index(gpu):
    with pytest.raises(cr.DeviceError, match="no device cuda:99. This process sees cuda:0"):
        cr.ones(3).to("cuda:99")


@pytest.mark.parametrize("wrap", [lambda f: f, cr.compile], ids=["eager", "compiled"])
def test_mixed_devices(gpu, wrap):
    with pytest.raises(cr.DeviceError, match=r"is on cuda:0 but .* is on cpu. Move one with \.to"):
        wrap(lambda x, y: x + y)(cr.ones(3, device=gpu), cr.ones(3))


def test_a_forked_child_has_what_is_on_the_cpu_and_is_told_why_it_has_no_gpu(gpu):
    x = cr.ones(3, device=gpu)
    total = cr.compile(lambda x: cr.random.uniform(x, x).sum().cpu())(x)  # This advances the random state on the GPU.

    def work():
        assert total.item() == 3
        assert cr.random.get_state().item()
        with pytest.raises(cr.DeviceError, match="forked.*'spawn'"):
            x.numpy()

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_describing_the_gpus_opens_none(emulated, unopened):
    assert cuda.describe()["cuda:1"] == "Emulated A100, sm_80, 108 multiprocessors, 1.0 GiB"
    assert not cuda._backends


def test_a_step_on_two_gpus(emulated):
    with pytest.raises(cr.DeviceError, match="one GPU, and this one uses cuda:0 and cuda:1"):
        cr.compile(lambda x: x.to("cuda:1") * 2)(cr.ones(3, device="cuda"))
