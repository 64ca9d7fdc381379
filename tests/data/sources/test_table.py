import codecs
import re

import numpy as np
import pytest

from batches import everything
from corundum import FormatError
from corundum.data import Preprocessing, memory, open_data
from corundum.data.tables import sheet

CLEAN = """\
weight,city,length,kind
1200.5,Zürich,-1.5,cat
980.25,Köln,2.25,dog
15000,Zürich,,cat
1100.75,,4,dog
3000.5,Köln,0.5,cat
410,Zürich,7.75,dog
"""
WEIGHTS, LENGTHS = np.array([1200.5, 980.25, 15000, 1100.75, 3000.5, 410]), np.array([-1.5, 2.25, np.nan, 4, 0.5, 7.75])
INPUTS = np.column_stack(
    [
        [0, 1, 0, 0, 1, 0],
        [1, 0, 1, 0, 0, 1],
        np.nan_to_num((LENGTHS - np.nanmean(LENGTHS)) / np.nanstd(LENGTHS)),
        np.isnan(LENGTHS),
        (WEIGHTS - WEIGHTS.mean()) / WEIGHTS.std(),
    ]
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(f"{change(line)}\n" for line in CLEAN.splitlines())


SAME = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("15000", "15.000"),
    "thousands spaces": GERMAN.replace("1200", "1\xa0200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("15000", '"15,000"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "currency and percent": CLEAN.replace("410", "$410").replace("0.5,cat", "50%,cat"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "brackets": CLEAN.replace("-1.5", "(1.5)"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "unmarked utf-16": CLEAN.encode("utf-16-le"),
    "decomposed accent": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("dog\n", "dog\n\n ,,,\n  \n"),
    "title": "Animals, by kind\n\n" + CLEAN,
    "padded title": "Kind;;;\n;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "names": CLEAN.replace("weight,city,length,kind", " Weight ,CITY,Length,Kind "),
    "padding": CLEAN.replace(",", " , "),
    "case of values": CLEAN.replace("Köln", "KÖLN", 1).replace("2.25,dog", "2.25,Dog"),
    "missing words": CLEAN.replace("Zürich,,", "Zürich,N/A,"),
    "order": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "quotes": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "trailing separators": each_line(lambda line: f"{line},"),
    "pandas index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "id": "".join(f"{i or 'AnimalId'},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "shuffled id": "".join(f"{i * 5003 % 9973 or 'animal id'},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "shuffled count": "".join(f"{i * 3 % 7 or 'No.'},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "units": CLEAN.replace("kind\n", "kind\ng,,cm,\n"),
    "one unit": CLEAN.replace("kind\n", "kind\n[g],-,,\n"),
    "second header": GERMAN.replace("kind\n", "kind\nGewicht;Stadt;Länge;Art\n"),
    "wide title": "Animals,by city,and by kind,2024\n" + CLEAN,
    "joined files": CLEAN.replace("15000", "\ufeffweight,city,length,kind\n15000"),
    "totals": CLEAN + "Total,,13,6\n",
    "filled totals": CLEAN + "21692,Summe,13,Alle\n",
    "totals on top": CLEAN.replace("kind\n", "kind\n21692,Alle,13,Alle\n"),
    "mean and totals": CLEAN + "3615.33,Mittel,2.6,x\n21692,Summe,13,y\n",
    "counter": "".join(f"{i or 'X'},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "row names": "".join(f"{i},{line}\n" if i else f"{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "spaces": each_line(lambda line: "  " + "   ".join(cell or '""' for cell in line.split(",")) + " "),
    "tabs and spaces": each_line(
        lambda line: " ".join(cell or '""' for cell in line.split(",")).replace(" ", "\t\t", 1)
    ),
    "spaces and decimal commas": re.sub(";(?=;)", ';""', GERMAN).replace(";", " "),
    "comment as header": "# " + re.sub(",(?=,)", ',""', CLEAN).replace(",", " "),
    "source": CLEAN + "\nSource: our survey\n",
    "notes with commas": CLEAN + "Quelle: Amt, Köln, Bonn, Ulm, 2020\n* estimated\n",
    "note with a year": CLEAN + "\nSource: Census, Bureau, 2020, table 3\n",
    "padded note": CLEAN + "Provisional,,,\n",
    "note as wide as the table": CLEAN + "\nBy Ann, Bob, Cy, Di\n",
    "line break in a cell": CLEAN.replace("Köln", '"Köln\n"'),
    "words as units": re.sub(r"(?m)^([\d.]+)", r"\1 g", CLEAN),
    "currency code": re.sub(r"(?m)^([\d.]+)", r"CHF \1", CLEAN),
    **{
        f"gap {mark}": CLEAN.replace("Zürich,,", f"Zürich,{mark},")
        for mark in ("#DIV/0!", "#NV", "#¡VALOR!", "#ЗНАЧ!", "#####", "Err:502", "n.a.", "k. A.", "н/д", "—", "..")
    },
    **{f"failed text {mark}": CLEAN.replace("75,,4", f"75,{mark},4") for mark in ("#N/A", "#NV", "#BEZUG!")},
    "failed target": CLEAN + "5,Bern,1,#WERT!\n",
    "row with no target": CLEAN + "5,Bern,1,\n",
}
WRONG = {
    "dirty cell": (CLEAN.replace("410", "about 410"), "row 7, column 'weight': 'about 410' is not a number"),
    "dirty first cell": (CLEAN.replace("1200.5", "heavy"), "row 2, column 'weight': 'heavy' is not a number"),
    "dirty cells": (re.sub("410|15000", "unknown", CLEAN), "row 4, column 'weight': 'unknown' is not a number"),
    "infinity": (CLEAN.replace("410", "inf"), "row 7, column 'weight': 'inf' is too large"),
    "long row": (CLEAN.replace("980.25", "980,25"), "row 3: .* 4 columns, but this row has 5"),
    "short row": (CLEAN[:-10], "row 7: .* 4 columns, but this row has 2"),
    "open quote": (CLEAN.replace("Köln", '"Köln', 1), "row 3: .*quotation mark"),
    "two stray quotes": (
        CLEAN.replace("Köln", '"Köln', 1).replace("Zürich,,", 'Zürich",,'),
        "row 3: a quotation mark opens a cell that runs over the next 1 row",
    ),
    "two units": (re.sub(r"(?m)^([\d.]+)", r"\1 g", CLEAN).replace("410 g", "4 kg"), "row 7.* 'kg', but .* 'g'"),
    "two currencies": (CLEAN.replace("410", "$410").replace("15000", "€15000"), "row 4.* '€', but .* '[$]'"),
    "per cent or not": (re.sub(r"(?m)^([\d.]+)", r"\1%", CLEAN).replace("410%", "410"), "'410' has no unit"),
    "note among the rows": (CLEAN.replace("15000", "Part two\n15000"), "row 4: .* but this row has 1"),
    "no target": (CLEAN.replace("kind", "sort"), "row 1: the header has no column 'kind'. It has 'weight', 'city'"),
    "twice": (CLEAN.replace("length", "city"), "several columns are called 'city'"),
    "one class": (CLEAN.replace("dog", "cat"), "every label is 'cat'"),
    "nothing else": ("kind\ncat\ndog\n", "no column to learn 'kind' from"),
    "header only": (CLEAN.partition("\n")[0], "no rows below its header"),
    "empty": ("", "is empty"),
    "workbook": (b"PK\3\4...", "cannot be read as an archive or a workbook"),
    "windows-1252": (CLEAN.encode("cp1252"), r"Z\\xfcrich.*--encoding"),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def column_of(values, name="y"):
    return f"x,{name}\n" + "".join(f"{i % 7 + 0.5},{value}\n" for i, value in enumerate(values))


@pytest.mark.parametrize("case", SAME)
def test_tables_as_people_save_them(save, case):
    splits = open_data(save(SAME[case]), target="kind", validation=0)
    inputs, labels = everything(splits.training)
    np.testing.assert_allclose(inputs, INPUTS, atol=1e-6)
    assert (inputs.dtype, labels.tolist(), splits.preprocessing.classes) == (np.float32, [0, 1] * 3, ("cat", "dog"))


@pytest.mark.parametrize("case", WRONG)
def test_what_cannot_be_read_is_named_with_its_row(save, case):
    content, cause = WRONG[case]
    with pytest.raises(FormatError, match=cause):
        open_data(save(content), target="kind")


@pytest.mark.parametrize(
    "content",
    [
        "a;b;kind\n1,5;x;no\n2,5;y;yes\n1,2;x;no\n2,7;y;yes\n",
        "a,b,kind\nred,x,no\nblue,y,yes\nred,x,yes\nblue,x,no\n",
        "1.5,y,no\n2.5,n,yes\n1.2,y,no\n2.7,n,yes\n",
    ],
    ids=["numbers", "only text", "no header"],
)
def test_a_row_of_data_is_not_taken_for_the_header(save, content):
    with pytest.raises(FormatError, match="name the target.*--target"):
        open_data(save(content))
    with pytest.raises(FormatError, match="row 1: the header has no column 'yes'"):
        open_data(save(content), target="yes")


def test_a_measurement_that_is_named_like_an_id_is_kept(save):
    [column] = open_data(save("paid,y\n120,a\n45,b\n300,a\n80,b\n"), validation=0).preprocessing.inputs.columns
    assert column.mean == 136.25


def test_a_class_that_may_mean_unknown_is_pointed_out(save, caplog):
    assert open_data(save(column_of(["EU", "NA"] * 3))).preprocessing.classes == ("EU", "NA")
    assert "'NA' is learned as a class" in caplog.text


def test_a_raw_table_becomes_inputs_by_what_was_stored(save, caplog):
    stored = open_data(save(CLEAN), target="kind", validation=0).preprocessing.to_json()
    columns = Preprocessing.from_json(stored).inputs
    [rows] = columns.read(save("Today\nLENGTH;note;City;weight\n2,25;a;köln;980,25\n\n4;b;Bern;1.100,75\n", "new.csv"))
    np.testing.assert_allclose(rows.inputs, INPUTS[[1, 3]], atol=1e-6)
    assert rows.numbers == [3, 5]
    assert "'Bern' not learned" in caplog.text
    with pytest.raises(FormatError, match="no column 'length'"):
        list(columns.read(save("city,weight\nBern,1\n")))
    with pytest.raises(FormatError, match="row 2, column 'length': 'long' is not a number"):
        list(columns.read(save("city,weight,length\nBern,1,long\n")))


def test_only_training_rows_are_learned_from(save):
    path = save("x,tag,y\n" + "".join(f"{i * i},t{i},{i + 0.5}\n" for i in range(20)))
    splits = open_data(path, validation=0.25)
    inputs, targets = everything(splits.training)
    rows = np.rint(splits.preprocessing.target.restore(targets)[:, 0] - 0.5).astype(int)
    tag, x = splits.preprocessing.inputs.columns
    assert (x.mean, x.std) == pytest.approx((np.mean(rows**2), np.std(rows**2)))
    assert set(tag.categories) == {f"t{row}" for row in rows}
    assert (inputs.shape, targets.mean(), targets.std()) == ((15, 16), pytest.approx(0, abs=1e-6), pytest.approx(1))
    assert not everything(splits.validation)[0][:, :15].any()


def test_the_split_is_stratified_and_seeded(save):
    path = save("x,y\n" + "".join(f"{i}.5,{y}\n" for i, y in enumerate("a" * 69 + "b" * 30 + "c")))
    first, again, other = (open_data(path, validation=0.2, seed=seed) for seed in (1, 1, 2))
    assert np.bincount(everything(first.validation)[1], minlength=3).tolist() == [14, 6, 0]
    assert first.preprocessing == again.preprocessing != other.preprocessing


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        ([10, 2, "2.0", 10], None, 2),
        (list(range(30)) * 5, None, 30),
        (["a", "A", "b", "B"], None, 4),
        (["None", "Mild"] * 2, None, 2),
        ([0.5, 1.5] * 9, None, 0),
        (list(range(100, 4000, 100)), None, 0),
        ([1, 2, 3] * 9, "regression", 0),
        ([0.5, 1.5] * 9, "classification", 2),
    ],
)
def test_the_column_tells_the_task(save, values, task, classes):
    preprocessing = open_data(save(column_of(values)), task=task).preprocessing
    assert (len(preprocessing.classes), preprocessing.task) == (classes, "classification" if classes else "regression")


def test_options_for_columns(save):
    splits = open_data(save(CLEAN), target="kind", validation=0, categorical=["Length"], ignore=["city", "weight"])
    assert [len(column.categories) for column in splits.preprocessing.inputs.columns] == [5]
    with pytest.raises(FormatError, match="a table, to which augment does not apply"):
        open_data(save(CLEAN), target="kind", augment=["flip"])
    with pytest.raises(FormatError, match="name the target.*'weight', 'city'"):
        open_data(save(CLEAN))


@pytest.mark.parametrize(("separator", "mark", "other"), [(";", ".", ","), ("\t", ",", ".")])
def test_a_doubtful_decimal_mark_needs_the_option(save, separator, mark, other):
    path = save(f"x y\n1{mark}500 a\n500 b\n".replace(" ", separator))
    with pytest.raises(FormatError, match="row 2, column 'x': '1.500' may have decimals or thousands.*--decimal"):
        open_data(path)
    assert [learned(path, decimal=each)["x"].mean for each in (mark, other)] == [250.75, 1000]


def test_free_text_is_left_out_and_mixed_codes_are_categories(save, caplog):
    rows = "".join(f"name {i},{['0', '1', '2', '3+'][i % 4]},{i % 2}\n" for i in range(40))
    [column] = open_data(save("name,children,y\n" + rows)).preprocessing.inputs.columns
    assert column.categories == ("0", "1", "2", "3+")
    assert "left out the column 'name'" in caplog.text


def test_a_table_beyond_the_budget_streams_to_the_same_result(save, monkeypatch):
    late = ("" if i < 1500 else f"tag{i % 3}" for i in range(2500))
    path = save("x,late,y\n" + "".join(f"{i / 8},{tag},{i % 3}\n" for i, tag in enumerate(late)))
    small = open_data(path)
    monkeypatch.setattr(memory, "BUDGET", 1000)
    monkeypatch.setattr(sheet, "_BLOCK_CELLS", 1)
    large = open_data(path)
    assert large.training.slow
    assert large.preprocessing == small.preprocessing
    np.testing.assert_equal(everything(large.training, num_workers=2), everything(small.training))


def table_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in (columns, *rows))


def learned(path, **options):
    splits = open_data(path, validation=0, **options)
    return {column.name: column for column in splits.preprocessing.inputs.columns}


NOISE = np.random.default_rng(0).normal(size=200).round(2)
SORTED, MIXED, COUNT = ["a"] * 100 + ["b"] * 100, list("ab") * 100, np.arange(200)
SHUFFLED = np.random.default_rng(1).permutation(200)


@pytest.mark.parametrize(
    ("values", "targets", "is_kept"),
    [
        (COUNT, MIXED, False),
        (COUNT[::-1] + 1, SORTED, False),
        (COUNT + 84000, SORTED, False),
        (COUNT * 3 + COUNT % 2, SORTED, False),
        (SHUFFLED, np.array(SORTED)[SHUFFLED], False),
        (["", *COUNT[1:]], SORTED, False),
        (COUNT + 5000, np.sort(NOISE), False),
        (COUNT + 1820, np.sort(NOISE), True),
        (COUNT % 24, SORTED, True),
        (SHUFFLED, SORTED, False),
        (SHUFFLED, np.sort(NOISE)[SHUFFLED], False),
        (COUNT // 100 + 2023, SORTED, True),
        (COUNT**2, MIXED, True),
    ],
)
def test_a_column_that_counts_the_rows_is_told_by_its_numbers(save, values, targets, is_kept):
    path = save(table_of(x=values, noise=NOISE, y=targets))
    assert ("x" in learned(path)) == is_kept
    assert "x" in learned(path, numeric=["x"])


@pytest.mark.parametrize(("values", "targets"), [(COUNT**2, SORTED), (COUNT // 2, SORTED), (COUNT, COUNT + 9 * NOISE)])
def test_rising_numbers_that_give_the_target_away_need_a_decision(save, values, targets):
    with pytest.raises(FormatError, match="'x' may only number the rows.*--ignore.*--numeric"):
        open_data(save(table_of(x=values, noise=NOISE, y=targets)))


def test_a_counter_alone_is_an_input_for_a_series_but_not_for_classes(save):
    assert "x" in learned(save(table_of(x=COUNT, y=COUNT + NOISE)))
    with pytest.raises(FormatError, match="no column to learn 'y' from.*numbers the rows"):
        open_data(save(table_of(x=COUNT, y=SORTED)))


@pytest.mark.parametrize(
    ("name", "values"),
    [("age", range(18, 36)), ("Preis", [199, 299]), ("y", [5, 10, 20]), ("y", [0, 50, 99]), ("UnitPrice", [1, 2, 3])],
)
def test_a_few_prices_or_ages_are_not_taken_for_classes(save, name, values):
    path = save(table_of(x=NOISE, **{name: np.resize(values, 200)}))
    with pytest.raises(FormatError, match=f"from {values[0]} to {values[-1]}.*--task"):
        open_data(path, target=name)
    assert open_data(path, target=name, task="classification").preprocessing.outputs == len(values)


@pytest.mark.parametrize(
    ("name", "values", "outputs"),
    [("type", [1, 2, 3, 5, 7], 5), ("sign", [-1, 1], 2), ("class", [10, 20, 40], 3), ("fee", ["$1", "$2", "$3"], 1)],
)
def test_codes_are_classes_and_amounts_of_money_are_not(save, name, values, outputs):
    path = save(table_of(x=NOISE, **{name: np.resize(values, 200)}))
    assert open_data(path, target=name).preprocessing.outputs == outputs


def test_totals_among_the_rows_and_above_their_groups_are_left_out(save):
    values = (abs(NOISE[:40]) + 1).round(2)
    among = table_of(tag=[*"ab" * 10, "W", *"ab" * 10], y=np.insert(values, 20, values.sum()).round(2))
    pivot = [*(x for group in np.split(values, 8) for x in (group.sum(), *group)), values.sum()]
    for text in (among, table_of(tag=[*"Sabcde" * 8, "T"], y=np.round(pivot, 2))):
        assert open_data(save(text), validation=0).preprocessing.target.mean == pytest.approx([values.mean()])


def test_a_few_rows_that_add_up_by_chance_are_all_predicted(save):
    columns = open_data(save(table_of(a=COUNT % 9, b=COUNT % 7, y=MIXED))).preprocessing.inputs
    [rows] = columns.read(save("group,a,b\n" + "A,1,0\nA,0,1\n" * 3 + "B,3,3\n"))
    assert len(rows.inputs) == 7


def test_ditto_marks_swallow_no_row(save):
    with pytest.raises(FormatError, match="row 3: a quotation mark"):
        open_data(save(table_of(town=["Bonn", '"', '"', "Ulm"], x=NOISE[:4], y=NOISE[4:8])))


@pytest.mark.parametrize(("name", "inputs"), [("age", np.zeros(300)), ("y", np.arange(300) % 50)])
def test_many_whole_numbers_may_be_a_quantity(save, name, inputs):
    path = save(table_of(x=inputs + 0.5, **{name: np.arange(300) % 50}))
    with pytest.raises(FormatError, match="from 0 to 49.*--task"):
        open_data(path, target=name)
    assert open_data(path, target=name, task="regression").preprocessing.outputs == 1
    assert open_data(save(table_of(x=inputs + 0.5, label=np.arange(300) % 50))).preprocessing.outputs == 50


def test_subtotals_are_left_out_and_counts_that_go_round_are_not(save):
    groups = np.split(abs(NOISE[:40]) + 1, 8)
    values = [*(x for group in groups for x in (*group, group.sum())), sum(map(sum, groups))]
    splits = open_data(save(table_of(tag=(list("abcdeS") * 8 + ["T"]), y=np.round(values, 2))), validation=0)
    assert splits.preprocessing.target.mean == pytest.approx([np.mean(groups)])
    assert splits.left_out == ("rows 7, 13, 19, 25, 31, 37, 43, 49, 50, as totals are no samples",)
    assert not open_data(save(table_of(x=COUNT[:198] % 3 + 1, z=COUNT[:198] % 2, y=MIXED[:198]))).left_out


def test_totals_and_notes_are_found_beyond_the_first_block(save, monkeypatch):
    monkeypatch.setattr(sheet, "_BLOCK_CELLS", 1)
    header, rows, total = "year,y\n", "".join(f"{1990 + i % 9},{i}.5\n" for i in range(2100)), f"Summe,{2100**2 / 2}\n"
    assert len(open_data(save(f"{header}{rows}{total}\nQuelle: Amt\n"), validation=0).training) == 2100
    with pytest.raises(FormatError, match="row 2 holds the totals"):
        open_data(save(header + total.replace("Summe", "") + rows))


@pytest.mark.parametrize(
    ("cells", "mean"),
    [
        ([f"{n % 3 + 1} month{'s' * (n % 3 > 0)}" for n in range(30)], 2),
        ([f"{n}km/h" for n in range(30)], 14.5),
        ([f"{n}.5 m²" for n in range(30)], 15),
        ([f"R$ {n}" for n in range(30)], 14.5),
        ([f'"{n + 1},50,000"' for n in range(30)], 1600000),
        (["n.d." if n % 3 else n / 2 for n in range(30)], 6.75),
        ([f"{n % 10}mo" for n in range(30)], 4.5),
        (["3G", "4G", "5G"] * 10, None),
        (["1st", "2nd", "3rd"] * 10, None),
        (["Lot 1", "Lot 2", "Lot 3"] * 10, None),
        (["#AI", "#ML", "#GO"] * 10, None),
    ],
)
def test_measurements_with_units_are_numbers_and_codes_are_not(save, cells, mean):
    column = learned(save(table_of(x=cells, y=MIXED[:30])))["x"]
    assert (len(column.categories), column.mean) == ((3, 0) if mean is None else (0, pytest.approx(mean)))


def test_measurements_among_many_remarks_are_refused(save):
    with pytest.raises(FormatError, match="row 3, column 'x': 'keine Angabe' is not a number"):
        open_data(save(table_of(x=["keine Angabe" if n % 3 else n / 2 for n in range(30)], y=MIXED[:30])))


@pytest.mark.parametrize(
    ("trained", "given", "same"),
    [
        (["10%", "50%"], "50", None),
        (["10", "50"], "50%", None),
        (["0.1", "0.5"], "50%", "0.5"),
        (["$10", "$50"], "€50", None),
        (["$10", "$50"], "50", "$50"),
        (["1.5 kg", "5 kg"], "5 g", None),
        (["1.5", "5"], "5 g", None),
        (["1 day", "5 days"], "5", "5 days"),
        (["0", "1"], "TRUE", "1"),
        (["A1", "007"], "7", "007"),
        (["A1", "7"], "7.0", "7"),
        (["A1", "007"], '"=""007"""', "007"),
        (["A1", "120000000000"], "1.2E+11", "120000000000"),
        (["false", "true"], "WAHR", "true"),
        (["False", "True"], "1", "True"),
    ],
)
def test_a_later_table_gives_the_same_inputs_or_is_refused(save, trained, given, same):
    options = {"categorical": ["x"]} if "A1" in trained else {}
    stored = open_data(save(table_of(x=trained * 4, y=MIXED[:8])), validation=0, **options).preprocessing.to_json()
    columns = Preprocessing.from_json(stored).inputs
    if same is None:
        with pytest.raises(FormatError, match="row 2, column 'x'.*but in training the column had"):
            list(columns.read(save(f"x\n{given}\n")))
    else:
        [ours], [theirs] = (list(columns.read(save(f"x\n{cell}\n"))) for cell in (given, same))
        assert ours.inputs.any()
        np.testing.assert_array_equal(ours.inputs, theirs.inputs)


def test_respelled_codes_are_one_category_but_sections_are_not(save):
    path = save(table_of(x=["07", "07", "7", "7.0", "1.1", "1.10"], y=MIXED[:6]))
    assert learned(path, categorical=["x"])["x"].categories == ("07", "1.1", "1.10")


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("target", ["0", "-3"])
def test_a_table_without_a_header(save, separator, target):
    rows = [separator.join((kind, str(x), "uvw"[n % 3])) for n, (kind, x) in enumerate(zip("01" * 10, NOISE))]  # noqa: B905
    text = "\n".join(rows).replace(".", "," if separator == ";" else ".")
    splits = open_data(save(text), target=target, validation=0)
    inputs, labels = everything(splits.training)
    np.testing.assert_allclose(inputs[:, 0], (NOISE[:20] - NOISE[:20].mean()) / NOISE[:20].std(), atol=1e-6)
    assert labels.tolist() == [0, 1] * 10
    columns = Preprocessing.from_json(splits.preprocessing.to_json()).inputs
    for later in (text, re.sub(r"(?m)^\d.", "", text)):
        [found] = columns.read(save(later))
        np.testing.assert_array_equal(found.inputs, inputs)
    with pytest.raises(FormatError, match="has 4 columns.*without a header"):
        list(columns.read(save("1,2,3,4\n")))


@pytest.mark.parametrize(
    ("first", "name"),
    [("size,age,kind", "kind"), ("0,1,2", "2"), ("x1,x2,y", "y"), ("2019,2020,y", "y"), ("1.5,2,b", "2"), (",,b", "2")],
)
def test_a_position_finds_the_target_with_or_without_a_header(save, first, name):
    splits = open_data(save(first + "\n" + "0.5,7,a\n2.5,3,b\n" * 5), target="-1", validation=0)
    assert (splits.preprocessing.target.name, len(splits.training)) == (name, 10 + first.endswith(",b"))


def test_a_value_in_the_first_row_is_no_name(save):
    with pytest.raises(FormatError, match="'oak' is a value.*-1 for the last"):
        open_data(save("1.5,oak\n2.5,elm\n3.5,oak\n"), target="oak")


def test_addresses_with_commas_and_line_breaks_are_no_stray_quotes(save):
    rows = table_of(size=NOISE[:6], address=['"1 Elm St, Flat 2\nBath, UK"'] * 6, y=NOISE[6:12])
    assert len(open_data(save(rows), validation=0).training) == 6
