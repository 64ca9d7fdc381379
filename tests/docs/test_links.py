from urllib.parse import urlsplit

from pages import GENERATED, ROOT, WRITTEN, anchors, each, links


def leads_somewhere(page, link):
    parts = urlsplit(link)
    target = (page.parent / parts.path).resolve() if parts.path else page
    return target.exists() and (not parts.fragment or parts.fragment in anchors(target))


@each([*WRITTEN, *GENERATED])
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not urlsplit(link).scheme and not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *others = WRITTEN
    assert set(others) <= {ROOT / urlsplit(link).path for link in links(readme)}
