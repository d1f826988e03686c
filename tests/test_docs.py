"""The documentation's links resolve, and its Python reference matches the package."""

import inspect
import re
from pathlib import Path

import pytest

import recoup

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PYTHON_REFERENCE = ROOT / "docs" / "python.md"


def prose(page):
    """The page without its fenced code, in which `#` starts a comment and not a heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_the_link_check_finds_missing_files_and_anchors(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## 1. A `call`'s path\n```sh\n# comment\n```\n"
        "[a](#1-a-calls-path) [b](page.md) [c](https://example.com) [d](gone.md) [e](#comment)"
    )
    assert broken_links(page) == ["gone.md", "#comment"]


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []


def test_the_python_reference_has_every_public_name():
    documented = set(re.findall(r"`(\w+)[`(]", prose(PYTHON_REFERENCE)))
    assert "Recoup" in dir(recoup)
    assert set(dir(recoup)) - documented == set()


def test_the_python_reference_has_the_arguments_of_every_function_and_method():
    functions = [getattr(recoup, name) for name in dir(recoup)]
    for owner in (recoup.Recoup, recoup.Models, recoup.Experiments):
        functions += [value for name, value in vars(owner).items() if not name.startswith("_")]
    documented = {
        (name, *re.findall(r"(?:^|, )\**(\w+)", arguments))
        for name, arguments in re.findall(r"`(\w+)\(([^`]*)\)`", prose(PYTHON_REFERENCE))
    }
    actual = {
        (one.__name__, *(name for name in inspect.signature(one).parameters if name != "self"))
        for one in filter(inspect.isfunction, functions)
    }
    assert actual - documented == set()


def test_the_python_reference_example_runs(capsys):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", PYTHON_REFERENCE.read_text("utf-8"))
    exec(example, {})
    audited, decided = capsys.readouterr().out.splitlines()
    assert audited.endswith("attempts broke a network's rule")
    assert decided.startswith("retry ")
