"""The Markdown files refer only to files and headings that exist."""

import ast
import builtins
import re
import typing
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin

ROOT = Path(__file__).parents[2]
ARCHITECTURE = ROOT / "docs/architecture.md"
FOLDERS = (".ci", "broker", "docker", "docs", "protocol", "storage", "tests")
FILES = [*ROOT.iterdir(), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))]
PAGES = sorted(str(path.relative_to(ROOT)) for path in FILES if path.suffix == ".md")
MARKDOWN = MarkdownIt().enable("table").use(anchors_plugin, max_level=6)  # With GitHub's anchors.

PATH = re.compile(r"[\w.-]+(/[\w.-]*)+|[\w-]+\.(py|js|md|toml)")
BUILT = (".venv/", "build/", "dist/")


@cache
def tokens_of(page):
    blocks = MARKDOWN.parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def broken_links(page):
    links = (token.attrGet("href") or token.attrGet("src") for token in tokens_of(page))
    return [link for link in links if link and not resolves(urlsplit(link), page)]


def resolves(url, page):
    if url.scheme:
        return True  # Other sites are not checked.
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    anchors = (token.attrGet("id") for token in tokens_of(target)) if url.fragment else [""]
    return unquote(url.fragment) in anchors


def missing_paths(page):
    """A path may leave out its first folders, as `engine/queues/` does."""
    spans = (token.content for token in tokens_of(page) if token.type == "code_inline")
    words = (word for span in spans for word in re.split(r"\s|::", span))
    paths = (word for word in words if PATH.fullmatch(word) and not word.startswith(BUILT))
    names = [f"/{path.relative_to(ROOT)}" for path in FILES]
    return [p for p in paths if not any(name.endswith(f"/{p.rstrip('/')}") for name in names)]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert broken_links(ROOT / page) == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_paths_exist(page):
    assert missing_paths(ROOT / page) == []


def defined_names(module):
    for node in ast.parse(module.read_text()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
            yield from (f"{node.name}.{each.name}" for each in node.body if hasattr(each, "name"))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)


def test_the_classes_methods_and_tables_that_the_architecture_names_exist():
    folders = (ROOT / folder for folder in ("broker", "protocol", "storage"))
    ours = {name for each in folders for path in each.rglob("*.py") for name in defined_names(path)}
    named = set(re.findall(r"`(_?[A-Z]\w+(?:\.\w+)?)`", ARCHITECTURE.read_text()))
    assert (len(named) > 20, named - ours - {*dir(builtins), *dir(typing)}) == (True, set())


def test_each_folder_in_the_architecture_has_the_file_to_start_at():
    rows = re.findall(r"(?m)^\| `(\S+/)` \|.*\| `(\w+\.py)` \|$", ARCHITECTURE.read_text())
    assert (len(rows) > 20, [row for row in rows if not ROOT.joinpath(*row).exists()]) == (True, [])


def test_what_is_broken_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# RabbitMQ 4.3's `retry`\n"
        "[a](#rabbitmq-43s-retry) [b](page.md#gone) ![c](gone.png) [d](https://example.com)\n\n"
        "| `storage/store.py` `engine/` `build/gone` | `pytest tests/gone` |\n"
        "| --- | --- |\n"
        "| `store.py` `gone.py` `tore.py` | [e](#gone) |\n"
    )
    assert broken_links(page) == ["page.md#gone", "gone.png", "#gone"]
    assert missing_paths(page) == ["tests/gone", "gone.py", "tore.py"]
