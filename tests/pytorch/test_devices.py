"""PyTorch's tensors on a GPU stay with PyTorch, by name. Fake and meta tensors stand for them, so this needs no GPU."""

import pytest

import corundum as cr

torch = pytest.importorskip("torch")
FakeTensorMode = pytest.importorskip("torch._subclasses.fake_tensor").FakeTensorMode


@pytest.fixture(autouse=True)
def _no_fallback_is_known(monkeypatch):
    monkeypatch.setattr("corundum.pytorch.fallback._fallbacks", {})


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_back_end_leaves_all_work_on_a_gpu_to_pytorch(dynamic):
    def function(x, weight, ids):
        with torch.autocast("cpu"):
            hidden = torch.nn.functional.linear(x.contiguous(), weight)
        hidden.relu_()
        return (hidden + x.new_ones(x.shape[0], 1)).index_select(0, ids).cpu()

    with FakeTensorMode():
        inputs = (
            torch.empty(5, 4, device="cuda"),
            torch.empty(3, 4, device="cuda"),
            torch.zeros(2, dtype=torch.int64, device="cuda"),
        )
    with pytest.warns(
        cr.pytorch.FallbackWarning, match="linear.default: it is on the device cuda:0, and not on the CPU"
    ):
        result = torch.compile(function, backend=cr.pytorch.backend, dynamic=dynamic, fullgraph=True)(*inputs)
    assert (result.shape, result.device.type) == ((2, 3), "cpu")


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_work_on_the_cpu_around_it_is_still_corundums(dynamic):
    def function(x, far):
        scale = x.tanh().sum()
        same = far.contiguous()
        return (same * scale).sin(), x.exp() * far.shape[0], same, (x + 1).to(far.device)

    x, far = torch.randn(3, 4, requires_grad=True), torch.empty(5, 2, device="meta")
    with pytest.warns(cr.pytorch.FallbackWarning, match="on the device meta"):
        ours = torch.compile(function, backend=cr.pytorch.backend, dynamic=dynamic, fullgraph=True)(x, far)
    assert [each.device.type for each in ours] == ["meta", "cpu", "meta", "meta"]
    assert ours[2] is far
    assert "Differentiable" in ours[1].grad_fn.name()
    torch.testing.assert_close(torch.autograd.grad(ours[1].sum(), x)[0], x.exp() * 5)


def test_weights_that_leave_the_cpu_are_not_read_there():
    model = torch.nn.Linear(4, 3)
    compiled = torch.compile(model, backend=cr.pytorch.backend, options={"freezing": True})
    with torch.no_grad():
        compiled(torch.ones(2, 4))
        model.to("meta")
        with pytest.warns(cr.pytorch.FallbackWarning, match="on the device meta"):
            assert compiled(torch.ones(2, 4, device="meta")).is_meta


def test_a_model_on_a_gpu_is_not_imported():
    model = torch.nn.Linear(4, 3, bias=False)
    with FakeTensorMode():
        model.weight = torch.nn.Parameter(torch.empty(3, 4, device="cuda"))
    with pytest.raises(cr.pytorch.UnsupportedModelError, match="'weight': it is on the device cuda:0"):
        cr.from_torch(model, torch.ones(2, 4))
