"""Relative links and anchors in the Markdown documentation resolve."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def list_anchors(page):
    """Return the anchor of each heading: lowercase, without punctuation, hyphens for spaces."""
    headings = re.findall(r"(?m)^#+ (.+)$", read_prose(page))
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_relative_links(page):
    return re.findall(r"\]\((?!\w+:)([^)]+)\)", read_prose(page))


def is_resolvable(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert [link for link in list_relative_links(page) if not is_resolvable(link, page)] == []


def test_readme_links_to_every_page():
    linked_paths = {ROOT / link for link in list_relative_links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked_paths == set()
