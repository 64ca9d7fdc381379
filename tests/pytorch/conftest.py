import warnings

import pytest

import corundum as cr


@pytest.fixture(autouse=True)
def _fresh_pytorch(request):
    """Each test starts with no compiled graphs, and fails if something falls back that it does not expect."""
    if torch := getattr(request.module, "torch", None):
        torch.compiler.reset()
        torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", cr.pytorch.FallbackWarning)
        yield
