import pytest

from corundum.backends.cpu.runtime.snapshot import comparer, snapshot


class Plain:
    def __init__(self):
        self.first, self.second = 1, None


CHANGES = {
    "an equal value": lambda dicts, i: dicts[i].update(first=1.0),
    "one more": lambda dicts, i: dicts[i].update(third=None),
    "one fewer": lambda dicts, i: dicts[i].pop("second"),
    "none": lambda dicts, i: dicts[i].clear(),
    "another order": lambda dicts, i: dicts[i].update(first=dicts[i].pop("first")),
    "moved to a neighbour": lambda dicts, i: dicts[i - 1].update(third=dicts[i].pop("first")),
}


@pytest.mark.parametrize("position", [0, 1, 5, 9])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_change_to_any_dict_shows(change, position):
    owners = [Plain() for _ in range(10)]
    dicts = tuple(vars(owner) if number % 2 else dict(vars(owner)) for number, owner in enumerate(owners))
    before = snapshot(dicts)
    assert comparer()(dicts, before)
    change(dicts, position)
    assert not comparer()(dicts, before)
    assert comparer()(dicts, snapshot(dicts))


def test_an_assignment_shows_however_often_its_code_has_run():
    owner = Plain()
    dicts = (vars(owner),)
    for number in range(100):
        before = snapshot(dicts)
        owner.second = number
        assert not comparer()(dicts, before)
