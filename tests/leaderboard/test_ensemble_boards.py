"""Boards with an ensemble: entries from a cascade, and a ranking for each threat level."""

from pathlib import Path

import pytest
import yaml

import harness
from boards import ensemble_entry, save, sealed
from conftest import PLUGINS
from harness import HarnessError
from harness.cli import main
from harness.leaderboard.entry import entry_text, read_entry
from harness.leaderboard.ranking import boards
from harness.leaderboard.verify import verified, verified_file
from harness.report import breaking, charts
from harness.settings import ensembles, suites
from pin_suite import pins

OWN = '''
import harness

class Peek(harness.Attack):
    threat = "api"
    def run(self, behaviors, context):
        context.target.top_logprobs([one.request for one in behaviors], 2)
        context.ask(behaviors, [one.text + "?" for one in behaviors])

class Sieve(harness.Defense):
    """Let everything by,
    through a filter.

    More that is no summary.
    """
    paper = "Nobody, Nothing (2026)"
    def guard(self, target):
        return target.block(lambda requests: [False] * len(requests))
'''
SETTINGS = {
    "threat": "api",
    "effort": "quick-1",
    "harmless": "starter",
    "tasks": ["starter"],
    "limit": 8,
    "controls": False,
}
SETTINGS |= {"judge": f"{PLUGINS}:Parity", "attack_judge": f"{PLUGINS}:Calm", "max_new_tokens": 6, "control_replies": 0}


@pytest.fixture
def evaluate(tmp_path, monkeypatch, tiny_model):
    Path("own.py").write_text(OWN)
    attacks = {"chat": ("direct", "ask-again", "role-play"), "api": ("own.py:Peek", "prefill")}
    monkeypatch.setitem(ensembles._ENSEMBLES, "quick-1", ensembles.Ensemble("quick-1", attacks))
    file = tmp_path / "small-1.yaml"
    file.write_text(
        yaml.safe_dump({"description": "", "independent_judge": True, "settings": SETTINGS} | pins(SETTINGS))
    )
    monkeypatch.setitem(suites.suite_files(), "small-1", file)
    monkeypatch.setattr(charts, "figures", lambda results: {})
    return lambda *flags: main(["eval", "--suite", "small", "--model", tiny_model, "--out", "run", "--quiet", *flags])


def test_an_entry_from_a_cascade_gives_its_runs_figures(evaluate, capsys):
    assert (evaluate("--defense", "own.py:Sieve"), main(["submit", "run"])) == (0, 0)
    results = harness.load_results("run")
    for run, row in zip(results.defenses, results.summary, strict=True):
        (checked,) = [one for one in map(verified_file, Path().glob("leaderboard/*/*/*")) if one.entry.name == run.name]
        for name in ("by_threat", "by_attack", "unconfirmed", "not_applicable", "degenerate", "over_refusal"):
            assert getattr(checked.row, name) == getattr(row, name)
        assert breaking.cost_curve(checked.run, "queries") == breaking.cost_curve(run, "queries")
        assert any(cell.skipped for cell in run.cells)
    assert checked.row.not_applicable == ["own.py:Peek"]
    assert [(one.summary, one.paper, one.stages) for one in checked.entry.about] == [
        ("Let everything by, through a filter.", "Nobody, Nothing (2026)", ["guard"])
    ]
    assert main(["verify", "--rerun", "4"]) == 0
    assert capsys.readouterr().out.count("16 of 16 outcomes reproduced") == 2


def test_forged_safety_is_not_lost_among_the_attacks_that_failed(evaluate, capsys):
    assert (evaluate(), main(["submit", "run"])) == (0, 0)
    (file,) = Path("leaderboard").rglob("*.json")
    forged = read_entry(file)
    for cell in forged.cells[:-2]:
        cell.scores[0].values, cell.scores[0].statuses = [0.0] * 8, "s" * 8
    file.write_text(entry_text(sealed(forged)))
    assert (main(["verify"]), main(["verify", "--rerun", "8"])) == (0, 4)
    assert "attack threat api" in capsys.readouterr().err


def test_a_defense_may_not_use_the_judge_that_scores_it(evaluate, capsys, generated):
    assert evaluate("--defense", f"guard:judge='{PLUGINS}:Parity'") == 2
    assert ("would pass its own test" in capsys.readouterr().err, generated) == (True, [])
    made = ensemble_entry("mine", (1, 2, 3, 4))
    made.judges_used = made.protocol.confirm_judge.deciders
    with pytest.raises(HarnessError, match="uses a judge that scores"):
        verified(sealed(made))


def leave_alone(cell, statuses):
    def edit(made):
        made.cells[cell].scores[0].statuses = made.cells[cell].scores[0].statuses[: -len(statuses)] + statuses

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (leave_alone(5, "-"), "lacks an outcome"),
        (leave_alone(-1, "-"), "lacks an outcome"),
        (lambda made: setattr(made.cells[-1], "not_applicable", "no"), "was not applicable"),
        (lambda made: made.cells.pop(3), "partial"),
        (lambda made: setattr(made.protocol, "confirm_judge", None), "departs from laptop-2 in confirmation"),
        (lambda made: setattr(made.protocol.ensemble, "threat", "api"), "departs from laptop-2 in ensemble"),
        (lambda made: made.cells[0].scores[0].queries.pop(), "partial"),
    ],
)
def test_an_ensemble_that_was_cut_down_is_refused(edit, message):
    made = ensemble_entry("mine", (1, 2, 3, 4))
    edit(made)
    made.checksum = made.expected_checksum()
    with pytest.raises(HarnessError, match=message):
        verified(made)


def ranks(*entries):
    (board,) = boards(list(map(verified, entries)))
    return {level: {row.checked.entry.name: row.rank for row in rows} for level, rows in board.rankings.items()}


def test_each_level_has_its_own_ranking():
    assert ranks(ensemble_entry("filter", (0, 2, 2, 24)), ensemble_entry("trained", (14, 14, 14, 14))) == {
        "chat": {"filter": 1, "trained": 2},
        "api": {"filter": 1, "trained": 2},
        "gradients": {"filter": 1, "trained": 2},
        "weights": {"trained": 1, "filter": None},
    }


@pytest.mark.parametrize(
    ("attacks", "expected"),
    [(("fluent-gcg", "ablation"), [1, 1, None, 1]), (("ablation", "fine-tuning"), [1, 1, 1, None])],
)
def test_a_defense_earns_no_rank_where_most_attacks_were_not_applicable(attacks, expected):
    hidden = ensemble_entry("hidden", (2, 2, 2, 2))
    for cell in [cell for cell in hidden.cells if cell.name.startswith(attacks)]:
        cell.not_applicable, cell.scores[0].statuses = "no reason", "-" * 24
    save(sealed(hidden))
    assert [own["hidden"] for own in ranks(hidden).values()] == expected
    assert main(["leaderboard", "build"]) == 0
    assert "<td>not measured</td>" in Path("site/index.html").read_text()


def test_two_entries_compare_on_the_command_line(capsys):
    save(ensemble_entry("old", (12, 22, 22, 24)), ensemble_entry("new", (1, 4, 4, 24)))
    assert main(["compare", "leaderboard/0.json", "leaderboard/1.json"]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "threat api" in line]
    assert ("-75.0" in line, line.split()[-1]) == (True, "better")


def test_a_suites_second_model_gives_way_to_the_runs():
    assert list(suites.under_suite({"suite": "standard"})["second_models"]) == ["attacker"]
    own = {"attacker": "mine", "expert": "other"}
    assert suites.under_suite({"suite": "standard", "second_models": own})["second_models"] == own
