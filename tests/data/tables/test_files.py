import bz2
import gzip
import lzma
import sys
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from batches import everything
from corundum import FormatError
from corundum.data import open_data
from corundum.data.tables import archives

NAMES = ["size", "day", "code", "sure", "y"]
ROWS = [[None if n == 3 else 1 + n / 8, date(2024, 1, 1 + n), n % 3, n % 4 == 0, "aö"[n % 2]] for n in range(20)]
TEXT = "".join(",".join("" if x is None else str(x) for x in row) + "\n" for row in (NAMES, *ROWS)).encode()


def write_zip(path, members=("data/t.csv", "README.txt", "__MACOSX/data/._t.csv")):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in members:
            archive.writestr(name, TEXT)


def write_workbook(path, sheets=("data",)):
    book = openpyxl.Workbook()
    book.active.append(["About this file", "by us"])
    for name in sheets:
        page = book.create_sheet(name)
        for row in (["Survey"], [], NAMES, *ROWS, [], ["Source: us"]):
            page.append(row)
        page["A7"] = "#DIV/0!"
    book.save(path)


def write_parquet(path):
    columns = dict(zip(NAMES, map(pa.array, zip(*ROWS, strict=True)), strict=True))
    extras = {"y": columns["y"].dictionary_encode(), "tags": [[1]] * 20, "__index_level_0__": [7, 9] * 10}
    parquet.write_table(pa.table(columns | extras), path)


WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT)),
    "t.CSV.bz2": lambda path: path.write_bytes(bz2.compress(TEXT)),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT)),
    "archive.zip": write_zip,
    "t.xlsx": write_workbook,
    "workbook.csv": write_workbook,
    "text.xls": lambda path: path.write_bytes(TEXT),
    "t.parquet": write_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_what_the_text_gives(tmp_path, name):
    (tmp_path / "plain.csv").write_bytes(TEXT)
    WRITERS[name](tmp_path / name)
    plain, other = (open_data(tmp_path / each, categorical=["code"], validation=0) for each in ("plain.csv", name))
    assert other.preprocessing.inputs.columns == plain.preprocessing.inputs.columns
    np.testing.assert_equal(everything(other.training), everything(plain.training))
    [rows] = plain.preprocessing.inputs.read(tmp_path / name)
    np.testing.assert_array_equal(rows.inputs, everything(plain.training)[0])


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.xz", "archive.zip", "t.xlsx", "t.parquet"])
def test_a_cut_file_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FormatError, match=f"{name} cannot be read as"):
        open_data(path)


@pytest.mark.parametrize("name", ["t.csv.gz", "archive.zip", "t.xlsx"])
def test_unpacking_has_a_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "_SLACK", 100)
    monkeypatch.setattr(archives, "_GROWTH", 0)
    WRITERS[name](tmp_path / name)
    with pytest.raises(FormatError, match="unpacks to more than 100 bytes"):
        open_data(tmp_path / name)


def test_several_tables_need_a_choice(tmp_path):
    write_zip(tmp_path / "a.zip", ["train.csv", "test.csv"])
    with pytest.raises(FormatError, match="'train.csv', 'test.csv', and not one table"):
        open_data(tmp_path / "a.zip")
    write_workbook(tmp_path / "a.xlsx", ["2023", "2024"])
    with pytest.raises(FormatError, match="'2023', '2024'. Choose one with --sheet"):
        open_data(tmp_path / "a.xlsx")
    assert len(open_data(tmp_path / "a.xlsx", sheet="2024", decimal=",", validation=0).training) == 20
    with pytest.raises(FormatError, match="no sheet '2025'"):
        open_data(tmp_path / "a.xlsx", sheet="2025")


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    write_parquet(tmp_path / "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(FormatError, match="needs the package pyarrow.*parquet"):
        open_data(tmp_path / "t.parquet")
