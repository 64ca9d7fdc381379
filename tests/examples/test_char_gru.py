import runpy
from pathlib import Path

import pytest

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "char_gru.py"))["main"]

LINE = "the café on the corner opens at noon. "


def test_it_learns_a_text_by_heart(tmp_path, capsys):
    (tmp_path / "text").write_text(LINE * 20, encoding="utf-8")
    options = ["--steps=150", "--batch=4", "--window=16", "--width=32", "--lr=0.01", "--temperature=0", "--length=60"]
    main([str(tmp_path / "text"), *options, "--prompt", "the caf"])
    assert capsys.readouterr().out.splitlines()[-1] == (LINE * 2)[:67]


@pytest.mark.parametrize(
    ("text", "options", "problem"),
    [(None, [], "cannot read"), ("a", [], "two characters"), (LINE, ["--prompt", "Z"], "lacks: 'Z'")],
)
def test_mistakes_are_named(tmp_path, capsys, text, options, problem):
    if text is not None:
        (tmp_path / "text").write_text(text, encoding="utf-8")
    with pytest.raises(SystemExit):
        main([str(tmp_path / "text"), *options])
    assert problem in capsys.readouterr().err
