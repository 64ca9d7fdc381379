import pytest

from corundum import FormatError
from corundum.data import open_data
from corundum.data.decoding import open_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["", "12€", "BMI,São Paulo\n"])
def test_unicode_needs_no_option(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_text(text, encoding, newline="\r\n")
    with open_text(tmp_path / "a.txt") as file:
        assert file.read() == text


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "Köln"), ("cp1251", "кошка"), ("shift_jis", "ねこ"), ("gbk", "北京")]
)
@pytest.mark.parametrize("before", [1, 5000])
def test_a_code_page_is_refused_until_it_is_named(tmp_path, encoding, word, before):
    text = "x,y\n" + "0.5,a\n" * before + f"1.5,{word}\n" * 40
    for name in ("a.csv", "a.txt"):
        (tmp_path / name).write_text(text, encoding)
        with pytest.raises(FormatError, match=f"{name} is not text in utf-8.*1.5,.*--encoding"):
            open_data(tmp_path / name)
    assert set(word) < set(open_data(tmp_path / "a.txt", encoding=encoding, validation=0).preprocessing.classes)
    learned = open_data(tmp_path / "a.csv", encoding=encoding).preprocessing
    assert learned.classes == tuple(sorted(("a", word)))
    assert sum(len(rows.inputs) for rows in learned.inputs.read(tmp_path / "a.csv", encoding=encoding)) == before + 40


def test_a_byte_order_mark_goes_before_the_option(tmp_path):
    (tmp_path / "a.txt").write_text("Köln", "utf-8-sig")
    with open_text(tmp_path / "a.txt", "cp1252") as file:
        assert file.read() == "Köln"


@pytest.mark.parametrize("encoding", ["ansi-ish", "hex", "utf-16"])
def test_an_encoding_that_does_not_fit(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    with pytest.raises(FormatError, match=encoding):
        open_data(tmp_path / "a.csv", encoding=encoding)
