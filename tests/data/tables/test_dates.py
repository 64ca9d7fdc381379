from datetime import datetime, timedelta

import numpy as np
import pytest

from batches import everything
from corundum import FormatError
from corundum.data import Preprocessing, open_data
from corundum.data.tables import sheet

START = datetime(2021, 1, 1)
DAYS = [START + timedelta(11 * n + n % 3) for n in range(60)]
MONTHS = [datetime(2001 + n // 12, n % 12 + 1, 1) for n in range(36)]
HOURS = [START + timedelta(hours=5 * n, minutes=n) for n in range(60)]


@pytest.fixture
def save(tmp_path):
    def save(cells):
        rows = "".join(f'"{cell}",{n % 7}.5\n' for n, cell in enumerate(cells))
        (tmp_path / "a.csv").write_text(f"when,y\n{rows}", encoding="utf-8")
        return tmp_path / "a.csv"

    return save


def expected(times, *cycles):
    seconds = np.array([(time - START).total_seconds() for time in times])
    places = {"month": (12, lambda t: t.month - 1), "weekday": (7, datetime.weekday), "hour": (24, lambda t: t.hour)}
    hot = (np.eye(places[cycle][0])[list(map(places[cycle][1], times))] for cycle in cycles)
    return np.column_stack([(seconds - seconds.mean()) / seconds.std(), *hot])


def spelled(times, form):
    return [form.format(time) for time in times]


FORMS = "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%y", "%A, %B %d, %Y"
CASES = [
    *((DAYS, f"{{:{form}}}", ("month", "weekday")) for form in (*FORMS, "%F 00:00:00")),
    (DAYS, "{0.year}年{0.month}月{0.day}日", ("month", "weekday")),
    *((MONTHS, f"{{:{form}}}", ("month",)) for form in ("%Y-%m", "%m/%Y", "%b-%y", "%B %Y", "%d/%m/%Y", "%m/%d/%y")),
    *((MONTHS, form, ("month",)) for form in ("{:%m.%Y}", "{0.month}.{0.year}", "{:%Y.%m}", "{:%m. %Y}")),
    *((HOURS, f"{{:{form}}}", ("hour",)) for form in ("%FT%T.000Z", "%F %T+01:00", "%m/%d/%Y %I:%M %p")),
]


@pytest.mark.parametrize(("times", "form", "cycles"), CASES)
def test_dates_give_their_time_and_their_cycles(save, times, form, cycles):
    splits = open_data(save(spelled(times, form)), validation=0)
    np.testing.assert_allclose(everything(splits.training)[0], expected(times, *cycles), atol=1e-5)


@pytest.mark.parametrize("cells", [["12.1985", "12.2011", "11.1999"], ["6.2015", "7.2015", "8.3015"], ["1999.05"]])
def test_numbers_that_resemble_months_stay_numbers(save, cells):
    [column] = open_data(save(cells * 4), validation=0).preprocessing.inputs.columns
    assert (column.kind, column.mean) == ("numbers", pytest.approx(np.array(cells, float).mean()))


def test_months_say_nothing_of_the_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("when;x;y\n06.2015;1.500;0,5\n07.2015;500;1,5\n")
    when, x = open_data(tmp_path / "a.csv", validation=0).preprocessing.inputs.columns
    assert (when.kind, x.mean) == ("dates", 1000)


def test_quarters(save):
    splits = open_data(save(f"{time.year} Q{time.month // 3 + 1}" for time in MONTHS[::3]), validation=0)
    np.testing.assert_allclose(everything(splits.training)[0], expected(MONTHS[::3], "month"), atol=1e-5)


def test_a_doubtful_order_needs_the_option_and_is_stored(save):
    path = save(spelled(MONTHS[:6], "{:%d/%m/%Y}"))
    with pytest.raises(FormatError, match="row 3.*'01/02/2001' may have the day or the month first.*--date-order"):
        open_data(path)
    splits = open_data(path, validation=0, date_order="dmy")
    inputs, _ = everything(splits.training)
    np.testing.assert_allclose(inputs, expected(MONTHS[:6]), atol=1e-5)
    columns = Preprocessing.from_json(splits.preprocessing.to_json()).inputs
    for cell, options in (("1/3/2001", {}), ("2001-03-01", {}), ("3/1/2001", {"date_order": "mdy"})):
        [rows] = columns.read(save([cell]), **options)
        np.testing.assert_array_equal(rows.inputs[0], inputs[2])
    with pytest.raises(FormatError, match="'36951' is not a date"):
        list(columns.read(save(["36951"])))


def test_a_later_block_may_show_the_order(save, monkeypatch):
    monkeypatch.setattr(sheet, "_BLOCK_CELLS", 1)
    times = [START + timedelta(minutes=10 * n) for n in range(2200)]
    splits = open_data(save(spelled(times, "{:%m/%d/%Y %H:%M}")), validation=0)
    np.testing.assert_allclose(everything(splits.training)[0], expected(times, "weekday", "hour"), atol=1e-5)


def test_missing_and_wrong_dates(save):
    cells = spelled(DAYS, "{:%F}")
    inputs, _ = everything(open_data(save([*cells, "", "NaT", "9999-12-31", "#NV"]), validation=0).training)
    np.testing.assert_allclose(np.delete(inputs[:60], 1, 1), expected(DAYS, "month", "weekday"), atol=1e-5)
    assert inputs[60:].tolist() == [[0, 1] + [0] * 19] * 4
    for wrong in ("soon", "2021-02-30"):
        with pytest.raises(FormatError, match=f"row 62.*'{wrong}' is not a date"):
            open_data(save([*cells, wrong]))


@pytest.mark.parametrize(
    "cells", [["2009-10", "2010-11", "2012-13"], ["1.2.10", "1.3.11", "2.1.12"], ["Jan", "Feb", "May"]]
)
def test_what_only_resembles_dates_is_text(save, cells):
    assert len(open_data(save(cells * 4)).preprocessing.inputs.columns[0].categories) == 3
