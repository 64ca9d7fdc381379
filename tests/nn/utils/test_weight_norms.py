import pickle
from operator import attrgetter

import numpy as np
import pytest

import corundum as cr
from corundum import nn

FORMS = ["weight_norm", "spectral_norm", "parametrizations.weight_norm", "parametrizations.spectral_norm"]


@pytest.mark.filterwarnings("ignore:.*is deprecated:FutureWarning")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "sizes", "name"),
    [
        ("Linear", (4, 3), "weight"),
        ("Conv1d", (3, 2, 2), "weight"),
        ("ConvTranspose1d", (3, 2, 2), "weight"),
        ("Linear", (4, 3), "bias"),
    ],
)
def test_keys_results_gradients_and_buffers_are_pytorchs(form, kind, sizes, name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    ours, theirs = (attrgetter(form)(each.utils)(getattr(each, kind)(*sizes).double(), name) for each in (nn, torch.nn))
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    for training in (True, True, False):
        results = ours.train(training)(cr.asarray(x)), theirs.train(training)(torch.tensor(x))
        np.testing.assert_allclose(*(each.detach().numpy() for each in results), atol=1e-10)
        for each in results:
            (each**2).sum().backward()
    for key, parameter in theirs.named_parameters():
        np.testing.assert_allclose(dict(ours.named_parameters())[key].grad, parameter.grad, atol=1e-9)
    for key, buffer in theirs.named_buffers():
        np.testing.assert_allclose(ours.state_dict()[key], buffer, atol=1e-10)


def test_a_compiled_step_trains_them_as_eager_code_does():
    def trained(wrap, model):
        optimizer = cr.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (model(x) ** 2).mean().backward()
            optimizer.step()

        for _ in range(3):
            step(cr.eye(3))
        return model.state_dict()

    cr.manual_seed(0)
    model = nn.Sequential(*(attrgetter(form)(nn.utils)(nn.Linear(3, 3)) for form in FORMS))
    compiled = trained(cr.compile, pickle.loads(pickle.dumps(model)))  # noqa: S301
    for key, x in trained(lambda step: step, model).items():
        np.testing.assert_allclose(compiled[key], x, atol=1e-5)


@pytest.mark.parametrize("form", FORMS[:2])
def test_removing_keeps_the_weight(form):
    apply, remove = getattr(nn.utils, form), getattr(nn.utils, f"remove_{form}")
    layer, x = apply(nn.Linear(3, 2)), cr.eye(3)
    with pytest.raises(ValueError, match="normalised already"):
        apply(layer)
    with pytest.raises(ValueError, match="no parameter 'kernel'"):
        apply(layer, "kernel")
    before = layer(x).detach()
    np.testing.assert_allclose(remove(layer)(x).detach(), before, rtol=1e-6)
    assert set(layer.state_dict()) == {"weight", "bias"}
    with pytest.raises(ValueError, match="was not applied"):
        remove(layer)
