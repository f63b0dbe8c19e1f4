"""Checks that any built page must pass."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

AXE = Path(os.environ.get("AXE") or Path(__file__).parents[1] / ".venv/node_modules/axe-core/axe.min.js")
needs_axe = pytest.mark.skipif(not AXE.is_file(), reason="needs axe-core, which .ci/run installs, or its path in AXE")


def serious_findings(page):
    """axe-core's, on the page as it stands."""
    page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run({preload: false, rules: {'target-size': {enabled: true}}})")["violations"]
    return [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")]


def broken_links(folder):
    """Links to a file or an anchor that is not there, and anything that a page would load from elsewhere."""
    pages = {path.resolve(): BeautifulSoup(path.read_text(), "html.parser") for path in folder.rglob("*.html")}
    anchors = {path: {"", *(one["id"] for one in page.select("[id]"))} for path, page in pages.items()}
    broken = []
    for path, page in pages.items():
        for element in page.select("[href], [src]"):
            address = urlsplit(element.get("href") or element.get("src") or "")
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            if address.scheme or address.netloc:
                is_sound = element.name == "a" or address.scheme == "data"
            else:
                is_sound = target.is_file() and unquote(address.fragment) in anchors.get(target, {""})
            broken += [] if is_sound else [(path.name, address.geturl())]
    return broken
