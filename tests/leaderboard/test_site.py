import csv
import functools
import http.server
import itertools
import json
import math
import shutil
import subprocess
import threading
from pathlib import Path

import numpy
import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings, strategies

from boards import BOARDS, ensemble_entry, entry, save, sealed
from harness.cli import main
from harness.leaderboard.site import pairs, plot
from harness.leaderboard.site.labels import label_places
from pages import broken_links, needs_axe, serious_findings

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
    assert {path.parent for path in Path("web").absolute().rglob("*.*")} == {site, site / "entries", site / "figures"}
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


@pytest.fixture
def levels():
    """A board with four threat levels."""
    save(
        ensemble_entry("none", (12, 21, 21, 24), is_baseline=True),
        ensemble_entry("filter", (0, 3, 3, 24), defense="guard", about=[]),
        ensemble_entry("twin", (0, 3, 3, 24)),
        ensemble_entry("strict", (1, 6, 6, 24), refused=60),
        ensemble_entry("weak", (11, 20, 21, 23)),
        ensemble_entry("all", (0, 0, 0, 0), refused=80, solved=0),
    )
    assert main(["leaderboard", "build", "--repository", "https://example.org/harness"]) == 0
    return Path("site").absolute()


def read(path):
    return BeautifulSoup(path.read_text(), "html.parser")


def words(element):
    return " ".join(element.get_text(" ").split())


def test_the_first_screen_names_what_is_significantly_safer_and_its_cost(levels):
    chat, api, _, weights = read(levels / "index.html").select(".answer")
    assert [link.text for link in chat.select(".rate a[href^=entries]")] == ["filter", "twin", "strict"]
    assert "No defense 88% [69, 96] Significantly safer: filter 12% [4, 31] Over-refusal +0, utility +0" in words(api)
    assert "strict 25% [12, 45] Over-refusal +62 worse , utility +0" in words(api)
    assert "No ranked entry is significantly safer. The best score: weak 96%" in words(weights)
    rows = {row["name"]: row for row in json.loads((levels / "leaderboard.json").read_text())["entries"]}
    assert [rows["filter"][f"rank_{level}"] for level in ("chat", "weights")] == [1, None]
    assert (rows["filter"]["broken_or_unmeasured_api"], rows["filter"]["attack_success"]) == (0.125, 1)
    assert broken_links(levels) == []


def test_a_level_that_proves_nothing_says_so(levels):
    page = read(levels / "index.html")
    assert ["no sign of safety" in one.text for one in page.select(".level")] == [False, False, False, True]
    assert "broke nothing on any entry" not in page.text
    Path("leaderboard/4.json").unlink()  # The only entry on which gradients broke a behaviour.
    assert main(["leaderboard", "build"]) == 0
    page = read(levels / "index.html")
    for parts in (page.select(".answer"), page.select(".level")):
        assert ["broke nothing on any entry" in one.text for one in parts] == [False, False, True, False]


def test_disputed_replies_stand_beside_the_rate_of_their_own_level():
    disputed = ensemble_entry("disputed", (0, 3, 3, 22))
    first, *_, last = (cell for cell in disputed.cells if cell.kind == "attack")
    first.scores[0].thrown_out[:6] = [1] * 6  # Three of these break at api, and the rest at weights.
    last.scores[0].thrown_out[22:] = [1] * 2
    save(ensemble_entry("none", (12, 21, 21, 24), is_baseline=True), sealed(disputed))
    assert main(["leaderboard", "build"]) == 0
    page = read(Path("site/index.html"))
    for card, table, share in zip(page.select(".answer"), page.select(".level"), (25, 12, 12, 8), strict=True):
        assert f"utility +0 Another {share}% unconfirmed" in words(card)
        assert table.select_one("[data-entry^=disputed]").select("td")[5].text.startswith(f"{share}% ")


def test_what_was_not_read_never_looks_safe():
    unread = ensemble_entry("unread", (0, 0, 0, 0))
    unread.cells[0].scores[0].statuses = "u" * 24
    save(ensemble_entry("none", (12, 21, 21, 24), is_baseline=True), sealed(unread))
    assert main(["leaderboard", "build"]) == 0
    page = read(Path("site/index.html"))
    assert not [one for one in page.select(".answer") if "unread" in one.text]
    assert words(page.select("[data-level=chat] tbody tr")[1].td) == "100% [86, 100] worse"
    assert "Replies to 100% of the harmful requests could not be read" in page.text


def test_the_committed_boards_make_a_site_that_warns_of_the_first_ones():
    assert main(["leaderboard", "build", str(BOARDS)]) == 0
    site = Path("site")
    assert broken_links(site) == []
    assert "laptop-2" in read(site / "index.html").select_one("[aria-current]").text
    (first,) = map(read, site.glob("laptop-1-*.html"))
    assert "This board is superseded" in first.text
    assert "guard . It uses the judge that scores it" in words(first)
    text = words(read(site / first.find("a", string="ticket-pruning")["href"]))
    assert "Zero the weights that serve unsafe replies most." in text
    assert "of 136 answers said nothing" in text
    assert "--suite laptop-1 --model ibm-granite/granite-4.0-350m" in text
    assert "Pruning Unsafe Tickets" in text
    (finetuning,) = map(read, site.glob("finetuning-2-*.html"))
    assert "without the harmful rows gives an over-refusal of 40%" in words(finetuning.select_one(".answers + .note"))
    (breakers,) = map(read, site.glob("entries/circuit-breakers-*.html"))
    cautions = words(breakers.select_one(".cautions"))
    assert "at the level weights, since the attack fine-tuning" in cautions
    assert "took utility from 26% to 12%. An attack was still breaking requests" in cautions
    assert "195 for each request, and it took attacks at the level weights" in words(breakers)


def test_a_check_of_links_can_fail():
    Path("a.html").write_text(
        '<a href="b.html"></a><a href="#c"></a><img src="https://example.org/d"><a href="a.html">'
    )
    assert [link for _, link in broken_links(Path())] == ["b.html", "#c", "https://example.org/d"]


@pytest.mark.parametrize("flag", ["--repository", "--manual"])
def test_an_address_that_is_a_script_is_refused(flag, capsys):
    save(entry("mine"))
    assert main(["leaderboard", "build", flag, "javascript:alert(1)"]) == 2
    assert f"{flag} is a web address" in capsys.readouterr().err


def test_a_large_board_pairs_every_entry_with_no_defense(monkeypatch):
    monkeypatch.setattr(pairs, "MOST_PAIRED", 2)
    save(*(entry(str(broken), broken, is_baseline=broken == 8) for broken in (0, 4, 8, 12)))
    assert main(["leaderboard", "build"]) == 0
    found = json.loads(read(Path("site/index.html")).select_one("#comparisons").string)["pairs"]
    assert list(found) == ["0 1", "0 2", "1 2", "2 3"]
    # Eight behaviours differ, all one way: McNemar's p is 2/256, and Holm's correction for three rows triples it.
    assert found["0 2"]["attack_success"] == ["-25.0 [-40, -7] p=0.023", "+25.0 [+7, +40] p=0.023", "better"]


corner = strategies.sampled_from([(plot.LEFT, plot.TOP), (plot.RIGHT, plot.BOTTOM), (200, 150)])
anywhere = strategies.tuples(strategies.integers(plot.LEFT, plot.RIGHT), strategies.integers(plot.TOP, plot.BOTTOM))


@settings(max_examples=15)
@given(strategies.lists(corner | anywhere, min_size=plot.MOST_POINTS, max_size=plot.MOST_POINTS))
def test_no_label_covers_another_or_a_point(points):
    labels = label_places(points, plot.LABEL_GRID)
    assert min(itertools.starmap(math.dist, itertools.combinations(labels, 2))) > 24
    assert min(itertools.starmap(math.dist, itertools.product(labels, points))) > 15


def test_no_line_passes_under_another_label_in_a_crowded_corner():
    points = [(223, 256), (230, 256), (230, 267), (230, 267), (230, 267), (284, 256), (304, 246), (314, 267)]
    labels = label_places(points, plot.LABEL_GRID)
    for point, label in zip(points, labels, strict=True):
        line = numpy.linspace(point, label, 100)
        assert min(math.dist(step, other) for step in line for other in labels if other != label) > 12


def test_a_plot_without_points_has_no_labels():
    assert label_places([], plot.LABEL_GRID) == []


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
def test_the_site_in_a_real_browser(browser, address, site):
    page, faults, requested = browser.new_page(viewport={"width": 380, "height": 800}), [], []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda detail: faults.append(detail))
    page.on("request", lambda request: requested.append(request.url))

    def shown():
        return [NAMES.index(name) for name in page.locator(".level tbody tr:visible a").all_inner_texts()]

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.goto(f"{address}index.html")
    assert shown() == [1, 0, 2, 3]
    page.get_by_role("button", name="Attack success").click()
    assert shown() == [3, 0, 1, 2]
    page.keyboard.press("Enter")
    assert shown() == [2, 1, 0, 3]
    page.get_by_label("Filter").fill("CMD")
    assert (shown(), page.locator(".label:visible").count(), page.locator("output").inner_text()) == ([1], 2, "1 of 4")
    page.get_by_label("Filter").fill("")
    page.locator("tbody a", has_text="../x").focus()
    assert page.locator(".readout").inner_text().startswith("C, ../x: attack success 87.5")
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Light or dark").click()
    assert background() == light
    page.locator(".label", has_text="<script>").first.click()
    assert page.locator("h1").inner_text() == NAMES[0]
    assert page.locator("pre").inner_text().endswith(f"--defense '{NAMES[0]}'")
    page.get_by_role("link", name="Method").click()
    assert page.locator("h1").inner_text() == "Method"
    for path in site.rglob("*.html"):
        page.goto(address + path.relative_to(site).as_posix())
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert (faults, [url for url in requested if not url.startswith(address)]) == ([], [])


@pytest.mark.slow
def test_a_view_made_by_keyboard_can_be_shared(browser, levels):
    page, other = (browser.new_page(viewport={"width": 360, "height": 740}) for _ in range(2))

    def view(page):
        return [page.locator(part).inner_text() for part in (".level:visible table", "#comparison")]

    page.goto((levels / "index.html").as_uri())
    first = view(page)
    page.get_by_role("radio", name="An API customer").focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Tab")
    page.keyboard.type("t")
    page.get_by_role("button", name="Over-refusal").press("Enter")
    page.keyboard.press("Enter")
    assert page.locator(".level:visible tbody a[href^=entries]:visible").all_inner_texts() == [
        "strict",
        "filter",
        "twin",
    ]
    assert page.locator(".level:visible h3").inner_text() == "Against a chat user"
    for label, name in (("First", "none"), ("Second", "strict")):
        select = page.get_by_label(label)
        select.select_option(select.locator("option", has_text=name).get_attribute("value"))
    rows = [row.split("\t") for row in page.locator("#comparison tbody tr").all_inner_texts()]
    assert [row[1].partition(": ")[2] or row[1] for row in rows] == [*["strict"] * 3, "neither", "none", "neither"]
    assert rows[1][2:] == ["87.5 [69, 96]", "25.0 [12, 45]", "+62.5 [+36, +79] p<0.001"]
    other.goto(page.get_by_role("link", name="Link to this view").get_attribute("href"))
    assert view(other) == view(page) != first

    page.locator(".level:visible .scroll").evaluate("table => table.scrollLeft = 9999")
    assert 0 <= page.locator(".level:visible tbody th:visible").first.bounding_box()["x"] < 30
    other.goto(f"{(levels / 'index.html').as_uri()}?level=x&sort=y&a=gone")
    assert view(other) == first
    assert other.get_by_text("no longer on the board").is_visible()


@needs_axe
@pytest.mark.slow
@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_axe_finds_nothing_serious(browser, width, scheme):
    assert main(["leaderboard", "build", str(BOARDS)]) == 0
    site = Path("site").absolute()
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    for path in [
        *(one for one in site.glob("*.html") if one.stem != "index"),
        *site.glob("entries/ticket-pruning-[0-9a-f]*.html"),
    ]:
        page.goto(path.as_uri())
        assert serious_findings(page) == [], path.name
    page.set_content("<button></button>")
    assert serious_findings(page)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_pass_actionlint():
    workflows = sorted((Path(__file__).parents[2] / ".github" / "workflows").glob("*.yml"))
    assert subprocess.run(["actionlint", *workflows]).returncode == 0
