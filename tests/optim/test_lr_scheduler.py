import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.optim import lr_scheduler as schedules

EPOCHS = np.arange(10)


def half_cosine(share):
    return (1 + np.cos(np.pi * share)) / 2


def warm_then_cosine(optimizer):
    parts = [schedules.LinearLR(optimizer, 0.25, total_iters=3), schedules.CosineAnnealingLR(optimizer, 8)]
    return schedules.SequentialLR(optimizer, parts, [3])


# Each makes a schedule for the rate 2, and has its closed form.
CASES = {
    "step": (lambda o: schedules.StepLR(o, 3, 0.5), 2 * 0.5 ** (EPOCHS // 3)),
    "multi-step": (lambda o: schedules.MultiStepLR(o, [7, 2, 2]), [2] * 2 + [0.02] * 5 + [0.002] * 3),
    "exponential": (lambda o: schedules.ExponentialLR(o, 0.9), 2 * 0.9**EPOCHS),
    "constant": (lambda o: schedules.ConstantLR(o, 0.25, 4), [0.5] * 4 + [2] * 6),
    "linear": (lambda o: schedules.LinearLR(o, 0.5, 0, 6), np.interp(EPOCHS, [0, 6], [1, 0])),
    "cosine": (lambda o: schedules.CosineAnnealingLR(o, 4, 0.5), 0.5 + 1.5 * half_cosine(EPOCHS / 4)),
    "lambda": (lambda o: schedules.LambdaLR(o, lambda epoch: epoch), 2 * EPOCHS),
    "polynomial": (lambda o: schedules.PolynomialLR(o, 6, 2), 2 * np.maximum(1 - EPOCHS / 6, 0) ** 2),
    "multiplicative": (lambda o: schedules.MultiplicativeLR(o, lambda epoch: epoch / (epoch + 1)), 2 / (EPOCHS + 1)),
    "restarts": (lambda o: schedules.CosineAnnealingWarmRestarts(o, 4, 1, 1), 1 + half_cosine(EPOCHS % 4 / 4)),
    "slowing-restarts": (
        lambda o: schedules.CosineAnnealingWarmRestarts(o, 2, 2),
        2 * half_cosine(np.array([0, 4, 0, 2, 4, 6, 0, 1, 2, 3]) / 8),
    ),
    "sequential": (warm_then_cosine, [0.5, 1, 1.5, *2 * half_cosine(np.arange(7) / 8)]),
    "one-cycle": (
        lambda o: schedules.OneCycleLR(o, 1, 10, div_factor=4, final_div_factor=5),
        [*1 - 0.75 * half_cosine(np.arange(2) / 2), *0.05 + 0.95 * half_cosine(np.arange(8) / 7)],
    ),
    "three phases": (
        lambda o: schedules.OneCycleLR(o, 1, epochs=2, steps_per_epoch=5, anneal_strategy="linear", three_phase=True),
        np.interp(EPOCHS, [0, 2, 4, 9], [0.04, 1, 0.04, 4e-6]),
    ),
}


def sgd(kind=optim.SGD):
    return kind([nn.Parameter(np.zeros(1))], lr=2)


def rates(scheduler, count):
    found = []
    for _ in range(count):
        found += scheduler.get_last_lr()
        scheduler.step()
    return found


@pytest.mark.parametrize("name", CASES)
def test_rates_follow_the_closed_form_and_resume_from_a_file(name, tmp_path):
    make, expected = CASES[name]
    first, second = make(sgd()), make(sgd())
    found = rates(first, 4)
    cr.save(first.state_dict(), tmp_path / "schedule.safetensors")
    second.load_state_dict(cr.load(tmp_path / "schedule.safetensors"))
    np.testing.assert_allclose(found + rates(second, 6), expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_compiled_step_follows_a_schedule_with_one_trace(name, inside):
    make, expected = CASES[name]
    optimizer = sgd(optim.Signum)  # It moves by the rate itself, whatever the momentum.
    scheduler, (parameter,) = make(optimizer), optimizer.param_groups[0]["params"]

    @cr.compile
    def step():
        optimizer.zero_grad()
        parameter.sum().backward()
        optimizer.step()
        if inside:
            scheduler.step()

    for total in np.cumsum(expected):
        step()
        if not inside:
            scheduler.step()
        assert parameter.item() == pytest.approx(-total)
    assert (step.retraces, scheduler.last_epoch) == ([], 10)


def test_a_compiled_step_may_not_use_the_rate_after_the_schedulers_step():
    optimizer = sgd()
    scheduler = schedules.ExponentialLR(optimizer, 0.5)

    def step():
        optimizer.param_groups[0]["params"][0].sum().backward()
        scheduler.step()
        optimizer.step()

    with pytest.raises(cr.TraceError, match=r"scheduler.step\(\) last"):
        cr.compile(step)()
    assert scheduler.get_last_lr() == [2]


def test_schedules_compound_and_each_group_has_its_own_rate():
    optimizer = optim.SGD([{"params": [nn.Parameter([1.0])], "lr": lr} for lr in (1, 8)])
    both = schedules.ExponentialLR(optimizer, 0.5), schedules.StepLR(optimizer, 2, 0.25)
    for scheduler in both * 2:
        scheduler.step()
    assert both[0].get_last_lr() == [1 / 16, 1 / 2]


def test_last_epoch_goes_on_from_a_loaded_optimizer():
    first, second = sgd(), sgd()
    rates(schedules.StepLR(first, 3, 0.5), 4)
    second.load_state_dict(first.state_dict())
    assert rates(schedules.StepLR(second, 3, 0.5, last_epoch=3), 3) == [1, 1, 0.5]


def test_one_cycle_moves_the_momentum_the_other_way_and_ends():
    optimizer = sgd(optim.Adam)
    scheduler, betas = schedules.OneCycleLR(optimizer, 1, 10), []
    for _ in range(10):
        betas.append(optimizer.param_groups[0]["betas"])
        scheduler.step()
    np.testing.assert_allclose([betas[i] for i in (0, 1, 2, 9)], [(beta, 0.999) for beta in (0.95, 0.9, 0.85, 0.95)])
    with pytest.raises(ValueError, match="more than its 10 total_steps"):
        scheduler.step()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda o: schedules.StepLR([], 1), TypeError, "takes an optimizer"),
        (lambda o: schedules.StepLR(o, 0), ValueError, "step_size must be at least 1"),
        (lambda o: schedules.StepLR(o, 1, last_epoch=3), ValueError, "load the optimizer's state dict first"),
        (lambda o: schedules.ExponentialLR(o, float("nan")), ValueError, "gamma"),
        (lambda o: schedules.LinearLR(o, 0), ValueError, "start_factor .* above 0"),
        (lambda o: schedules.LambdaLR(o, [abs, abs]), ValueError, "2 entries for 1 groups"),
        (lambda o: schedules.LambdaLR(o, 0.5), TypeError, "function of the epoch"),
        (lambda o: schedules.SequentialLR(o, [schedules.StepLR(o, 1)], [2]), ValueError, "one milestone between"),
        (lambda o: schedules.SequentialLR(o, [schedules.StepLR(sgd(), 1)], []), ValueError, "its own optimizer"),
        (lambda o: schedules.OneCycleLR(o, 1), ValueError, "needs total_steps"),
        (lambda o: schedules.OneCycleLR(sgd(optim.FTRL), 1, 10), ValueError, "FTRL has no momentum"),
        (lambda o: schedules.StepLR(o, 1).load_state_dict({}), ValueError, "it lacks"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make(sgd())


def at_rate_two():
    return optim.SGD(nn.Linear(1, 1).parameters(), lr=2)


def test_restarts_go_to_an_epoch_between_two():
    scheduler = schedules.CosineAnnealingWarmRestarts(at_rate_two(), 2, 2)
    scheduler.step(3.5)
    assert scheduler.get_last_lr() == pytest.approx([2 * half_cosine(1.5 / 4)])
    assert scheduler.last_epoch == 3


@pytest.mark.parametrize(
    ("options", "metrics", "rates"),
    [
        ({}, [5, 4, 4, 4, 4, 4, 3, np.nan, np.nan], [2, 2, 2, 1, 1, 0.5, 0.5, 0.5, 0.25]),
        ({"cooldown": 2}, [4] * 7, [2, 2, 1, 1, 1, 1, 0.5]),
        ({"min_lr": 0.75}, [4] * 7, [2, 2, 1, 1, 0.75, 0.75, 0.75]),
        ({"eps": 0.75}, [4] * 5, [2, 2, 1, 1, 1]),
        ({"mode": "max", "threshold": 0.5}, [4, 5, 5.5, 7, 8], [2, 2, 1, 1, 1]),
        ({"mode": "max", "threshold": 0.5, "threshold_mode": "abs"}, [4, 5, 5.25, 5.5], [2, 2, 2, 1]),
    ],
)
def test_a_plateau_lowers_the_rate_also_across_a_reload(options, metrics, rates):
    scheduler = schedules.ReduceLROnPlateau(at_rate_two(), factor=0.5, patience=1, **options)
    for metric, rate in zip(metrics, rates, strict=True):
        scheduler.step(cr.asarray(metric))
        state, scheduler = scheduler.state_dict(), schedules.ReduceLROnPlateau(at_rate_two())
        scheduler.load_state_dict(state)
        assert scheduler.optimizer.param_groups[0]["lr"] == rate
