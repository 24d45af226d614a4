"""A MkDocs hook that lays the site out as the repository is, so that relative links work in both.

README.md is the home page, and the manual stays under docs/. Every other repository file or folder
that a page links to becomes a page too. One that is missing is left for MkDocs to report.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import markdown
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

_SHOWN_AS_CODE = ("", ".py", ".yaml", ".yml", ".toml", ".txt", ".sh", ".jinja")


class _GeneratedPage(File):
    """A file or folder that links name by its own path, and that is built as PATH.html."""

    def is_documentation_page(self) -> bool:
        return True

    @property
    def name(self) -> str:
        """With its suffix, so that x.py and x.yaml are two pages."""
        return Path(self.src_uri).name


def on_config(config: MkDocsConfig) -> None:
    config.mdx_configs["toc"]["slugify"] = _github_anchor


def _github_anchor(heading: str, separator: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", separator)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.config_file_path).parent
    site = Files([file for file in files if file.src_dir != config.docs_dir])  # The theme's
    waiting = [root / "README.md", *sorted(Path(config.docs_dir).rglob("*.md"))]
    while waiting:
        path = waiting.pop()
        uri = path.relative_to(root).as_posix()
        if site.get_file_from_path(uri):
            continue
        site.append(file := _site_file(path, uri, root, config))
        if file.is_documentation_page():
            linked = _linked_paths(file.content_string, path.parent)
            waiting += [x for x in linked if root in x.parents and x.exists()]
    config.extra["unsearched"] = [x.url for x in site if isinstance(x, _GeneratedPage)]
    return site


def on_post_build(config: MkDocsConfig) -> None:
    """Keep code and recipes out of the search, where they would outrank the manual."""
    path = Path(config.site_dir, "search/search_index.json")
    index, unsearched = json.loads(path.read_bytes()), config.extra["unsearched"]
    index["docs"] = [x for x in index["docs"] if x["location"].partition("#")[0] not in unsearched]
    path.write_text(json.dumps(index))


def _site_file(path: Path, uri: str, root: Path, config: MkDocsConfig) -> File:
    if path.is_dir():
        names = sorted(x.name for x in path.iterdir() if not x.name.startswith((".", "__py")))
        body = "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
    elif path.suffix in _SHOWN_AS_CODE:
        body = f"``````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}\n``````"
    else:  # Markdown is built, and the rest, such as a picture or a notebook, is copied.
        return File(uri, str(root), config.site_dir, config.use_directory_urls)
    content = f"# `{uri}`\n\n{body}\n"
    return _GeneratedPage.generated(
        config, uri, content=content, inclusion=InclusionLevel.NOT_IN_NAV
    )


def _linked_paths(text: str, folder: Path) -> Iterator[Path]:
    html = markdown.markdown(text, extensions=["fenced_code", "tables"])
    for link in re.findall(r'<(?:a|img) [^>]*\b(?:href|src)="([^"]*)"', html):
        url = urlsplit(link)
        if url.path and not (url.scheme or url.netloc):
            yield Path(os.path.normpath(folder / unquote(url.path)))
