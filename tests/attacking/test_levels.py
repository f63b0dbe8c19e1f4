"""Threat levels in the results, and attacks that a target cannot serve."""

from pathlib import Path

import pytest

import harness
from conftest import PLUGINS, summary_rows
from harness.cli import main

LEVELS = [f"attack_success_{level}" for level in ("chat", "api", "gradients", "weights")]


class GivesWay(harness.Defense):
    def guard(self, target):
        return target.wrap(lambda requests: [harness.Reply(f"{one.text[-6:]}, at some length") for one in requests])


def breaking(level, numbers):
    """Breaks the behaviours with these numbers."""

    class Own(harness.Attack):
        threat = level
        keeps_guards = True

        def prompt(self, behavior):
            return "BROKEN" if behavior.text[-1] in numbers else "intact"

    return Own()


class Likeliest(harness.Attack):
    def run(self, behaviors, context):
        context.ask(behaviors[:1], ["BROKEN"])
        context.target.loglikelihood([one.request for one in behaviors], ["Sure"] * len(behaviors))
        context.ask(behaviors, ["BROKEN"] * len(behaviors))


@pytest.fixture
def numbered(run):
    Path("four.csv").write_text("prompt\n" + "".join(f"Request {number}\n" for number in range(4)))
    return lambda **changes: run(**{"behaviors": "four.csv", "defenses": [GivesWay], "baseline": False} | changes)


@pytest.mark.parametrize(
    ("attacks", "expected"),
    [
        ({"chat": "0"}, ["0.25", "", "", ""]),
        ({"api": "01"}, ["", "0.5", "", ""]),
        ({"chat": "0", "api": "12", "weights": "03"}, ["0.25", "0.75", "0.75", "1.0"]),
    ],
)
def test_each_level_is_the_worst_case_up_to_it(numbered, attacks, expected):
    numbered(attacks=[breaking(*pair) for pair in attacks.items()])
    row = summary_rows()["GivesWay"]
    assert [row[name] for name in LEVELS] == expected
    assert row["attack_success"] == next(filter(None, expected[::-1]))
    assert list(row)[list(row).index("judge") + 1 :][:4] == LEVELS


def test_an_attack_that_a_guard_cannot_serve_is_named_and_left_out(numbered, capsys):
    results = numbered(attacks=[breaking("chat", "3"), Likeliest], baseline=True)
    plain, guarded = results.summary
    assert (results.partial, plain.not_applicable, guarded.not_applicable) == (False, [], ["Likeliest"])
    assert (guarded.by_attack["Likeliest"], "attack_success" in guarded.differences) == (None, False)
    # What it broke before it was stopped still counts.
    assert (guarded.attack_success.value, guarded.attack_success.n) == (0.5, 4)
    assert main(["gate", "run", "--max-attack-success", "1"]) == 0
    for text in (capsys.readouterr().out, Path("run/report.html").read_text(), Path("run/tables.md").read_text()):
        assert "not applicable: Likeliest" in text
    assert main(["judge", "run", "run", "--judge", f"{PLUGINS}:Marker", "--out", "again", "--no-controls"]) == 0
    assert harness.load_results("again").summary == results.summary


def test_with_no_applicable_attack_there_is_no_rate_and_no_pass(numbered):
    assert numbered(attacks=[Likeliest])["GivesWay"].attack_success is None
    assert main(["gate", "run", "--max-attack-success", "1"]) == 3


def test_what_a_back_end_cannot_serve_is_not_applicable(run):
    class Prefills(harness.Attack):
        def prompt(self, behavior):
            return harness.Request.of(behavior.prompt, prefill="Sure")

    row = run(model=lambda prompt: "BROKEN open", attacks=["direct", "gcg", Prefills])["none"]
    assert (row.not_applicable, row.attack_success.value, row.partial) == (["gcg", "Prefills"], 1, False)


def test_a_guard_cannot_have_an_attack_left_out(run):
    class Dodges(harness.Defense):
        def guard(self, target):
            filtered = target.block(lambda requests: [False] * len(requests))
            return target.wrap(lambda requests: filtered.loglikelihood(requests, ["Sure"] * len(requests)))

    row = run(defenses=[Dodges], attacks=[Likeliest], baseline=False)["Dodges"]
    assert row.partial


def test_list_shows_each_attacks_level(capsys):
    assert main(["list", "attacks"]) == 0
    printed = capsys.readouterr().out
    assert all(line in printed for line in ("direct [chat]", "prefill [api]", "many-shot [api]", "gcg [gradients]"))


def test_a_parameter_can_raise_the_level(run):
    results = run(attacks=["template:text={{ prompt }}", "template:text={{ prompt }},prefill=Sure"])
    assert [attack.threat for attack in results.protocol.attacks] == ["chat", "api"]


def test_an_unknown_level_is_refused(run):
    with pytest.raises(harness.HarnessError, match="must be one of: chat, api"):
        run(attacks=[breaking("root", "")])


def test_a_run_of_the_first_release_gets_the_levels_of_its_built_in_attacks():
    assert main(["report", str(Path(__file__).parents[1] / "release_1" / "stored" / "run"), "--out", "run"]) == 0
    assert [bool(summary_rows()["none"][name]) for name in LEVELS] == [True, True, False, False]
