import check_step
from corundum.nn import functional as F


def test_a_step_on_this_machine_agrees_with_the_reference():
    assert check_step.main() is None


def test_another_target_is_noticed():
    assert check_step.main("VAX") == "The target should be VAX."


def test_a_gradient_that_is_off_by_a_hundredth_is_noticed(monkeypatch):
    relu = F.relu
    monkeypatch.setattr(F, "relu", lambda x: relu(x + 0.01 * (x - x.detach())))
    report = check_step.main()
    assert "gradient 1 of conv.weight is off" in report
    assert "loss" not in report
