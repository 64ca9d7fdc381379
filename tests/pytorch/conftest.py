import warnings

import pytest

import corundum as cr


@pytest.fixture(autouse=True)
def _fresh_pytorch():
    """Each test starts with no compiled graphs, and fails if something falls back that it does not expect."""
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", cr.pytorch.FallbackWarning)
        yield
