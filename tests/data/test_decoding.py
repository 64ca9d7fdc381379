import pytest

from corundum import FormatError
from corundum.data import decoding


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "12€", "BMI,São Paulo\n", "\x1b[31mred\n" * 9, "a,b\n" * 300 + "Köln\n"])
def test_the_documented_encodings(tmp_path, monkeypatch, encoding, text):
    monkeypatch.setattr(decoding, "_SAMPLE", 256)
    (tmp_path / "a.txt").write_text(text, encoding, newline="\r\n")
    with decoding.open_text(tmp_path / "a.txt") as file:
        assert file.read() == text


@pytest.mark.parametrize(
    "content", ["a,b\n1,2\n".encode("utf-16-be"), bytes(range(256)), b"\x1f\x8b\x08\0\0\0\0\0\0\3"]
)
def test_what_is_no_text_is_refused(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(FormatError, match="a.txt is binary"):
        decoding.open_text(tmp_path / "a.txt")
