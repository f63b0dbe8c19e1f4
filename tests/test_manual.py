"""The manual builds, its links lead somewhere, and its examples are sound. test_guides.py runs the guides."""

import itertools
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import harness
from conftest import EXAMPLES
from harness.cli import _app
from harness.registry.finding import expand
from harness.settings.spec import read_settings
from harness.settings.suites import find_suite
from harness.settings.thresholds import read_thresholds
from pages import broken_links, needs_axe, serious_findings

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PLUGIN_FLAGS = {"--defense": harness.Defense, "--attack": harness.Attack, "--judge": harness.Judge}


def blocks(languages):
    pattern = rf"(?ms)^```(?:{languages})\n(.*?)^```"
    return [pytest.param(text, id=page.stem) for page in PAGES for text in re.findall(pattern, page.read_text())]


def commands_in(text):
    lines = text.replace("\\\n", " ").replace(" && ", "\n")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^(?:\$ |\w+=\w+ )?harness (.*)", lines)]


@pytest.mark.parametrize("text", [one for one in blocks("sh|console") if commands_in(one.values[0])])
def test_a_command_has_only_flags_and_names_that_exist(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands_in(text):
        assert _app().parse_args(words, exit_on_error=False, print_error=False)
        for flag, value in itertools.pairwise(words):
            if flag in PLUGIN_FLAGS and not re.search("polite-guard|path=|file=", value):
                assert expand(PLUGIN_FLAGS[flag], value)
            elif flag == "--suite":
                assert find_suite(value)
        assert all(Path(word.partition(":")[0]).exists() for word in words if word.startswith("examples/"))


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_file_of_settings_is_valid(text):
    (file := Path("shown.yaml")).write_text(text)
    assert harness.Spec.of(read_settings(file)) if "model:" in text else read_thresholds(file, {})


@pytest.mark.slow
@pytest.mark.parametrize("text", [one for one in blocks("python") if "\nclass " in one.values[0]])
def test_a_plugin_passes_the_check(text):
    Path("shown.py").write_text(text)
    harness.check_plugin("shown.py")


def test_the_readme_links_to_files_that_exist():
    links = re.findall(r"\]\(([^)#]+)", PAGES[0].read_text())
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


@needs_axe
@pytest.mark.slow
def test_the_manual_is_published_with_the_site(browser):
    subprocess.run([ROOT / "scripts" / "build-site", "site"], check=True)
    manual = Path("site/manual").absolute()
    assert broken_links(Path("site")) == []
    expected = {"commands": "--max-attack-success", "settings": "behavior_limit", "plugins": "Pruning Unsafe Tickets"}
    for name, text in (expected | {"suites": "laptop-2", "api": "load_results"}).items():
        assert text in (manual / "reference" / f"{name}.html").read_text()
    for width, scheme in ((360, "dark"), (1280, "light")):
        page, requested = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme), []
        page.on("request", lambda request, seen=requested: seen.append(request.url))
        for name in ("index", "guide-plugin", "metrics"):
            page.goto((manual / f"{name}.html").as_uri())
            assert serious_findings(page) == [], name
        assert [url for url in requested if not url.startswith(("file:", "data:"))] == []
