import corundum as cr
import reference
from corundum.training.fitting import Result
from interface import EXPORTS


def test_the_committed_reference_is_the_docstrings():
    committed = {page.name: page.read_text(encoding="utf-8") for page in reference.FOLDER.glob("*.md")}
    stale = sorted({name for name, _ in committed.items() ^ reference.pages().items()})
    assert not stale, "Run: python scripts/reference.py"


def test_every_export_is_on_its_packages_page():
    pages = reference.pages()
    for path in EXPORTS:
        module, _, name = path.rpartition(".")
        assert f"`{name}`" in pages[reference.page_of(module)] or f"`{path}`" in pages[reference.page_of(module)], path


def test_a_class_shows_its_arguments_and_its_public_members():
    text = "\n".join(reference.entry("cr.Tensor", cr.Tensor))
    assert "- `backward(gradient=None, " in text
    assert "`spec`" not in text


def test_a_field_shows_the_string_after_it():
    assert "- `epoch`: The one whose weights the model has." in reference.member_list(Result)
