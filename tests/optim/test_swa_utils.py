import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.optim.swa_utils import AveragedModel


@pytest.mark.parametrize(
    ("kind", "use_buffers", "compiled"), [(None, False, True), ("avg_fn", True, False), ("multi_avg_fn", False, False)]
)
def test_averages_are_pytorchs(kind, use_buffers, compiled):
    torch = pytest.importorskip("torch")

    def averaged(library, tensor, wrap):
        swa, rng = library.optim.swa_utils, np.random.default_rng(0)
        model = library.nn.Sequential(library.nn.Linear(3, 2), library.nn.BatchNorm1d(2)).double()
        options = {kind: getattr(swa, f"get_ema_{kind}")(0.75)} if kind else {}
        average = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        update = wrap(lambda: average.update_parameters(model))
        for _ in range(3):
            state = sorted(model.state_dict().items())
            model.load_state_dict({key: tensor(rng.integers(1, 99, tuple(x.shape))) for key, x in state})
            update()
        before = {key: np.array(x.numpy()) for key, x in average.state_dict().items()}
        swa.update_bn([(tensor(x),) for x in rng.normal(size=(2, 4, 3))], average.eval())
        return before | {"result": average(tensor(np.eye(3))).detach().numpy()}

    ours = averaged(cr, cr.asarray, cr.compile if compiled else lambda f: f)
    theirs = averaged(torch, torch.tensor, lambda f: f)
    assert ours.keys() == theirs.keys()
    for key, x in theirs.items():
        np.testing.assert_allclose(ours[key], x, rtol=1e-6, strict=True)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="not both"):
        AveragedModel(nn.Linear(1, 1), avg_fn=max, multi_avg_fn=max)
    with pytest.raises(cr.ShapeError, match="other parameters"):
        AveragedModel(nn.Linear(2, 2)).update_parameters(nn.Linear(1, 2))
