"""The site that `make docs` builds."""

import json
import logging
import re
from pathlib import Path

import pytest

mkdocs = pytest.importorskip("mkdocs")

from mkdocs.commands.build import build  # noqa: E402
from mkdocs.config import load_config  # noqa: E402
from mkdocs.exceptions import Abort  # noqa: E402

ROOT = Path(__file__).parents[2]


def build_site(root, page):
    """Our settings, on a small repository whose one page has this text."""
    texts = {
        "README.md": "# Home\n\n[The page](docs/page.md)",
        "docs/page.md": f"# Page\n\n## `a.<b>` / c\n\n{page}",
        "examples/x.py": "print('<b>')",
        "recipes/r.yaml": "a: 1",
        "mkdocs.yml": f"INHERIT: {ROOT / 'mkdocs.yml'}\nhooks: [{ROOT / 'tools/site.py'}]\n"
        "nav: [README.md, docs/page.md]",
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    build(load_config(str(root / "mkdocs.yml")))
    return root / "site"


def test_repository_files_and_githubs_anchors_work_in_the_site(tmp_path):
    links = ["../README.md#home", "../examples/x.py", "../recipes", "../examples/", "#ab--c"]
    site = build_site(tmp_path, " ".join(f"[link]({link})" for link in links))
    found = re.findall(r'href="([^"]*)">link<', (site / "docs/page.html").read_text())
    pages = ["../index.html#home", "../examples/x.py.html", "../recipes.html", "../examples.html"]
    assert found == [*pages, "#ab--c"]
    assert "&lt;b&gt;" in (site / "examples/x.py.html").read_text()
    assert 'href="recipes/r.yaml.html"' in (site / "recipes.html").read_text()
    assert (site / "recipes/r.yaml.html").exists()
    searched = json.loads((site / "search/search_index.json").read_text())["docs"]
    assert {x["location"].partition("#")[0] for x in searched} == {"index.html", "docs/page.html"}


@pytest.mark.parametrize(
    "link", ["gone.md", "#gone", "../README.md#gone", "../examples/gone.py", "../gone", "/gone"]
)
def test_a_broken_link_fails_the_build(tmp_path, caplog, link):
    with caplog.at_level(logging.WARNING, "mkdocs"), pytest.raises(Abort):
        build_site(tmp_path, f"[link]({link})")
    assert f"'{link}'" in caplog.text
