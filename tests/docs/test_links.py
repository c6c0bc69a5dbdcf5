import json
import re

import pytest

from tests.docs.pages import PAGES, ROOT, name, prose


def markdown(page):
    if page.suffix != ".ipynb":
        return prose(page.read_text())
    cells = json.loads(page.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", markdown(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", markdown(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def broken(page):
    return [
        f"{target.name}#{anchor}".rstrip("#")
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "tpu_scripts/README.md", *NOTEBOOKS], ids=name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# It's `a.b`, here\n```sh\n# no\n```\n[1](#its-ab-here) [2](a.md#no) [`3`](b.md)")
    assert broken(page) == ["a.md#no", "b.md"]


def test_an_index_lists_every_page_and_notebook():
    listed = {target for index in ("README.md", "notebooks/README.md") for target, _ in links(ROOT / index)}
    assert [name(page) for page in [*PAGES[1:], *NOTEBOOKS] if page.resolve() not in listed] == []
