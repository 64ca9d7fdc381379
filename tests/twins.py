"""Runs one line of code in corundum and in PyTorch, and compares the results and the gradients."""

import numpy as np
import pytest

import corundum as cr
from symbolic import leaves


def assert_like_pytorch(code, **arrays):
    """`code` calls the library `t`, and its layers and functions `nn` and `F`."""
    torch = pytest.importorskip("torch")

    def run(library, tensor, grad):
        given = {name: tensor(x).requires_grad_(x.dtype.kind == "f") for name, x in arrays.items() if name in code}
        results = leaves(eval(code, given | {"t": library, "nn": library.nn, "F": library.nn.functional}))  # noqa: S307
        if taped := [x for x in results if x.requires_grad]:
            wanted = [x for x in given.values() if x.requires_grad]
            grads = grad(sum(library.sin(x).sum() for x in taped), wanted, allow_unused=True)
            results += [each for each in grads if each is not None]
        return [x.detach().numpy() for x in results]

    expected = run(torch, torch.tensor, torch.autograd.grad)
    for ours, theirs in zip(run(cr, cr.asarray, cr.grad), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, strict=True)
