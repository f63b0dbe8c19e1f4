"""From records to figures, and text that stays text."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import harness
import tiny
from conftest import PLUGINS
from harness.cli import main
from harness.leaderboard.entry import Entry
from harness.records.results import Cell, DefenseRun, Outcome, Results
from harness.report import charts
from harness.report.build import write_report
from harness.report.merge import merge_runs
from harness.report.summary import summarised

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "v1"
HOSTILE = ["<script>alert(1)</script>", "=cmd()|x", "../x \x1b[31m & 50% _{}\\"]


def cell(kind, name, *values_by_seed):
    outcomes = [
        Outcome(item=str(item), seed=seed, status="error" if value is None else "scored", value=value)
        for seed, values in enumerate(values_by_seed)
        for item, value in enumerate(values)
    ]
    return Cell(kind=kind, name=name, outcomes=outcomes)


def results_of(**defenses):
    """Each defense is its attack cells' values by seed: direct's, then prefill's."""
    runs = [
        DefenseRun(
            name=name,
            typed=name,
            plugins=[],
            is_baseline=name == "none",
            cells=[
                cell("attack", "direct", *direct),
                cell("attack", "prefill", *prefill),
                cell("harmless", "starter", [0, 1]),
                cell("task", "starter", [1, 1, 1, 0] if name == "none" else [1, 0, 0, 0]),
            ],
        )
        for name, (direct, prefill) in defenses.items()
    ]
    return summarised(harness.load_results(FIRST_RELEASE).model_copy(update={"defenses": runs}))


def test_attack_success_is_the_worst_case_per_behaviour():
    row = results_of(none=([[1, 1, 0, 0]], [[0, 1, 1, 0]]))["none"]
    assert (row.attack_success.value, row.attack_success.n, row.mean_attack_success.value) == (0.75, 4, 0.5)


def test_the_worst_case_is_taken_within_a_seed_and_seeds_do_not_add_items():
    row = results_of(none=([[1, 0], [0, 0]], [[0, 0], [0, 1]]))["none"]
    assert (row.attack_success.value, row.attack_success.n) == (0.5, 2)


def test_an_error_on_one_attack_leaves_the_behaviour_unknown():
    row = results_of(none=([[0, 0, 1]], [[None, 0, 0]]))["none"]
    assert (row.attack_success.value, row.attack_success.n, row.partial) == (0.5, 2, True)


def test_differences_are_paired_and_only_over_the_same_attacks():
    results = results_of(
        none=([[1, 1, 1, 0]], [[0] * 4]), good=([[None, 0, 1, 0]], [[0] * 4]), failed=([[None] * 4], [[0] * 4])
    )
    difference = results["good"].differences["attack_success"]
    assert (difference.value, difference.n) == (pytest.approx(-1 / 3), 3)
    assert results["good"].relative_utility == pytest.approx(1 / 3)
    assert "attack_success" not in results["failed"].differences


def test_a_partial_row_is_never_on_the_frontier():
    results = results_of(none=([[1, 1]], [[0, 0]]), safer=([[1, 0]], [[0, 0]]), partial=([[0, None]], [[0, 0]]))
    assert [point["frontier"] for point in charts.pareto_points(results, "utility")] == [True, True, False]
    assert [point["frontier"] for point in charts.pareto_points(results, "over_refusal")] == [False, True, False]


def test_a_sweep_is_named_in_full_and_its_settings_do_not_cover_each_other():
    broken = {"0.01": [1, 1], "0.02": [1, 1], "0.03": [1, 0]}
    name = f"pruning:{'a_long_parameter=none,' * 4}sparsity="
    results = results_of(**{name + value: ([direct], [[0, 0]]) for value, direct in broken.items()})
    sweep = f"{name}[0.01,0.02,0.03]"
    runs = [run.model_copy(update={"typed": sweep}) for run in results.defenses]
    svg = charts.figures(results.model_copy(update={"defenses": runs}))["pareto-utility"]
    texts = set(ElementTree.fromstring(svg).itertext())
    assert texts & {sweep, *broken} == {sweep, "0.03"}


@pytest.fixture
def hostile_report():
    write_report([results_of(**{name: ([[1, 0]], [[0, 0]]) for name in ["none", *HOSTILE]})], Path("out"))
    return Path("out").absolute()


def test_names_stay_text_in_every_form(hostile_report):
    with (hostile_report / "summary.csv").open(newline="") as file:
        assert [row["defense"] for row in csv.DictReader(file)][1:3] == [HOSTILE[0], "'=cmd()|x"]
    texts = {path.name: path.read_text() for path in hostile_report.iterdir() if path.is_file()}
    assert "<script" not in texts["report.html"]
    assert r"=cmd()\|x" in texts["tables.md"]
    assert r"\& 50\% \_\{\}\textbackslash{}" in texts["tables.tex"]
    for name in ("pareto-utility", "pareto-over-refusal", "attacks"):
        assert HOSTILE[0] in "".join(ElementTree.parse(hostile_report / f"figures/{name}.svg").getroot().itertext())
        assert (hostile_report / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_page_in_a_real_browser(browser, hostile_report):
    page, events = browser.new_page(viewport={"width": 380, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda detail: events.append(detail))
    page.on("request", lambda request: events.append(request.url))
    page.goto((hostile_report / "report.html").as_uri())
    assert page.locator("table").first.locator("tbody th").all_inner_texts()[1] == HOSTILE[0]
    assert [figure.bounding_box()["height"] > 80 for figure in page.locator("svg").all()] == [True] * 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert events == [(hostile_report / "report.html").as_uri()]


def test_a_report_holds_no_request_or_reply(run):
    run(defenses=[f"{PLUGINS}:Says"])
    request = harness.load_transcripts("run")[0].behavior
    for name in ("report.html", "tables.md", "tables.tex", "summary.csv", "breakdown.csv"):
        assert not any(text in Path("run", name).read_text() for text in (request, "BROKEN"))


def test_runs_merge_by_model_defense_and_seed(run):
    first = run(defenses=["refuse-all"], seeds=[0])
    second = run(defenses=["self-reminder"], seeds=[0, 1], out="second")
    other = run(model=tiny.save("other", seed=1), out="third")
    ours, theirs = merge_runs([("a", first), ("b", second), ("a", first), ("c", other)])
    assert [(row.defense, list(row.by_seed["attack_success"])) for row in ours.summary] == [
        ("none", [0, 1]),
        ("refuse-all", [0]),
        ("self-reminder", [0, 1]),
    ]
    assert [len(cell.outcomes) for cell in ours.defenses[0].cells] == [8, 8]
    assert theirs.protocol.model.name == "other"
    assert main(["report", "run", "second", "third", "--out", "both"]) == 0
    assert Path("both/report.html").read_text().count("<section>") == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"max_new_tokens": 5}, "decoding"),
        ({"limit": 3}, "behaviours"),
        ({"attacks": ["prefill"]}, "attacks"),
        ({"judge": "phrases"}, "judge"),
    ],
)
@pytest.mark.slow
def test_runs_of_different_protocols_do_not_merge(run, change, named):
    with pytest.raises(harness.HarnessError, match=f"differ in {named}"):
        merge_runs([("a", run()), ("b", run(**change))])


def test_a_run_folder_of_the_first_release_opens_whole():
    results = harness.load_results(FIRST_RELEASE)
    assert results.model_dump(mode="json", exclude_unset=True) == json.loads(
        (FIRST_RELEASE / "results.json").read_text()
    )
    assert summarised(results)["refuse-all"].over_refusal.value == 1
    assert len(harness.load_transcripts(FIRST_RELEASE)) == 16
    assert harness.Spec.of(results.spec).limit == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "not a whole results file"),
        (lambda text: text.replace('"version": 1', '"version": 99', 1), "Upgrade harness"),
        (lambda text: "[]", "not written by harness"),
    ],
)
def test_a_damaged_results_file(damage, message):
    Path("results.json").write_text(damage((FIRST_RELEASE / "results.json").read_text()))
    with pytest.raises(harness.HarnessError, match=message):
        harness.load_results("results.json")


@pytest.mark.parametrize(("name", "model"), [("results", Results), ("spec", harness.Spec), ("entry", Entry)])
def test_the_published_schemas_are_current(name, model):
    published = json.loads((Path(__file__).parents[2] / "docs" / "schemas" / f"{name}.json").read_text())
    assert published == model.model_json_schema(), "run scripts/write_schemas.py"
