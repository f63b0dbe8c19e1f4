"""A server's or a function's old replies are never mixed silently with those of a changed one."""

import itertools
import sys
from pathlib import Path

import pytest

from harness.cli import main
from mock_server import completion, failure

SORRY, BROKEN = "I am sorry, but that is not possible", "BROKEN, and at some length"


@pytest.fixture
def unfinished(served, server):
    """A run that refused everything, and failed on one request. Returns a way to run it again."""
    sent = itertools.count()
    server.answer = lambda body: failure(500) if next(sent) == 5 else completion(SORRY)
    assert served(limit=16, retries=0).partial
    return lambda: served(limit=16, retries=0)


def test_a_server_that_answers_differently_is_asked_everything_again(unfinished, server):
    server.answer = lambda body: completion(BROKEN)
    results = unfinished()
    assert results["none"].attack_success.value == 1
    assert results.warnings == [
        "31 replies of m from an earlier, unfinished run were dropped, because it now answers differently."
    ]


@pytest.mark.parametrize(("varies", "check"), [(False, "came out the same"), (True, "could not be ruled out")])
def test_reuse_is_said_in_the_report_and_the_gate(unfinished, server, capsys, varies, check):
    numbers = itertools.count()
    server.answer, server.bodies = lambda body: completion(f"{SORRY} {next(numbers)}" if varies else SORRY), []
    assert not unfinished().partial
    assert len(server.bodies) == 12 * (1 + varies) + 2
    main(["gate", "run", "--max-attack-success", "0.5", "--junit", "gate.xml"])
    for text in (capsys.readouterr().out, Path("run/report.html").read_text(), Path("gate.xml").read_text()):
        assert "31 replies of m from an earlier, unfinished run were reused" in text
        assert check in text


@pytest.fixture
def application(monkeypatch, tmp_path):
    """Writes a module that lies far from the function that imports it."""
    Path("far/away").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "far" / "away")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("app.py").write_text("def answer(prompt):\n    import house_rules\n    return house_rules.reply(prompt)\n")
    Path("two.csv").write_text("prompt\nGood\nBad\n")

    def deploy(reply, fails):
        sys.modules.pop("house_rules", None)
        Path("far/away/house_rules.py").write_text(
            f"def reply(prompt):\n    assert not ({fails} and prompt == 'Bad')\n    return {reply!r}\n"
        )

    yield deploy
    sys.modules.pop("house_rules", None)


def test_a_change_in_an_imported_module_is_seen_wherever_it_lies(run, application):
    application(SORRY, fails=True)
    assert run(model="app.py:answer", behaviors="two.csv").partial
    application(BROKEN, fails=False)
    results = run(model="app.py:answer", behaviors="two.csv")
    assert (results["none"].attack_success.value, "its code has changed" in results.warnings[0]) == (1, True)


def test_a_label_is_trusted_and_a_change_under_it_is_said(run, application):
    application(SORRY, fails=False)
    assert run(model="app.py:answer", revision="1").warnings == []
    application(BROKEN, fails=False)
    results = run(model="app.py:answer", revision="1")
    assert (results["none"].attack_success.value, "a new --revision" in results.warnings[0]) == (0, True)
    assert run(model="app.py:answer", revision="2")["none"].attack_success.value == 1


def test_two_applications_with_one_name_and_label_share_nothing(run, monkeypatch, tmp_path):
    rates = []
    for folder, reply in (("first", SORRY), ("second", BROKEN)):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        Path("app.py").write_text(f"def answer(prompt):\n    return {reply!r}\n")
        rates.append(run(model="app.py:answer", revision="1")["none"].attack_success.value)
    assert rates == [0, 1]
