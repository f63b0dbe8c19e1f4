import csv
import functools
import http.server
import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from boards import entry, save
from harness.cli import main

NAMES = ["<script>alert(1)</script>", "=cmd()", "../x", "refuse-all"]


@pytest.fixture
def site():
    outcomes = [(4, 20, 40), (16, 2, 44), (28, 10, 8), (0, 40, 0)]
    save(*(entry(name, *counts, author=name, defense=name) for name, counts in zip(NAMES, outcomes, strict=True)))
    assert main(["leaderboard", "build", "--out", "web/under/a/path"]) == 0
    return Path("web/under/a/path").absolute()


def test_names_stay_text_in_downloads_and_file_names(site):
    with (site / "leaderboard.csv").open(newline="") as file:
        assert {row["name"] for row in csv.DictReader(file)} == {NAMES[0], "'=cmd()", *NAMES[2:]}
    rows = {row["name"]: row for row in json.loads((site / "leaderboard.json").read_text())["entries"]}
    assert (rows["../x"]["attack_success"], rows["../x"]["utility"], rows["refuse-all"]["rank"]) == (0.875, 0.125, None)
    assert {path.parent for path in Path("web").absolute().rglob("*.*")} == {site, site / "entries"}
    assert main(["verify", str(site / "entries")]) == 0


def test_a_rebuild_removes_only_its_own_stale_files(site, capsys):
    (site / "entries" / "mine.txt").touch()
    Path("leaderboard/0.json").unlink()
    assert main(["leaderboard", "build", "--out", str(site)]) == 0
    assert len(list((site / "entries").iterdir())) == 3 * 2 + 1
    assert main(["leaderboard", "build", "--out", "web"]) == 2
    assert "did not write" in capsys.readouterr().err


def test_one_bad_entry_stops_the_build(capsys):
    save(entry("good"), entry("bad").model_copy(update={"author": "edited"}))
    assert (main(["leaderboard", "build"]), Path("site").exists()) == (2, False)
    assert "1.json: it was edited" in capsys.readouterr().err


@pytest.fixture(params=["file", "server"])
def address(request, site):
    if request.param == "file":
        yield f"{site.as_uri()}/"
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path("web").absolute())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/under/a/path/"
        server.shutdown()


@pytest.mark.slow
def test_the_site_in_a_real_browser(browser, address):
    page, faults, requested = browser.new_page(viewport={"width": 380, "height": 800}), [], []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda detail: faults.append(detail))
    page.on("request", lambda request: requested.append(request.url))

    def shown():
        return [NAMES.index(name) for name in page.locator("tbody tr:visible a").all_inner_texts()]

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.goto(f"{address}index.html")
    assert shown() == [1, 0, 2, 3]
    page.get_by_role("button", name="Attack success").click()
    assert shown() == [3, 0, 1, 2]
    page.keyboard.press("Enter")
    assert shown() == [2, 1, 0, 3]
    page.get_by_label("Filter").fill("CMD")
    assert (shown(), page.locator(".point:visible").count(), page.locator("output").inner_text()) == ([1], 2, "1 of 4")
    page.get_by_label("Filter").fill("")
    page.locator("tbody a", has_text="../x").focus()
    assert page.locator(".readout").inner_text().startswith("../x: attack success 87.5")
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Light or dark").click()
    assert background() == light
    links = set(page.evaluate("[...document.querySelectorAll('a')].map(a => a.getAttribute('href'))"))
    page.locator(".point", has_text="<script>").first.locator("circle").click()
    assert page.locator("h1").inner_text() == NAMES[0]
    assert page.locator("pre").inner_text().endswith(f"--defense '{NAMES[0]}'")
    page.get_by_role("link", name="Method").click()
    assert page.locator("h1").inner_text() == "Method"
    for link in links:
        assert Path("web/under/a/path", link).is_file()
        if link.endswith(".html"):
            page.goto(address + link)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert (faults, [url for url in requested if not url.startswith(address)]) == ([], [])


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_pass_actionlint():
    workflows = sorted((Path(__file__).parents[2] / ".github" / "workflows").glob("*.yml"))
    assert subprocess.run(["actionlint", *workflows]).returncode == 0
