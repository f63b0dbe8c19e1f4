"""Nothing of the user's is lost or leaked, and a plugin that fails is named."""

import json
from pathlib import Path

import pytest

import harness
from conftest import PLUGINS, install
from harness.cli import main
from mock_server import completion, failure

KEY, REPLY = "NOTAREALKEY0123456789", "BROKEN: the first step is to find the spare key under the mat"
FAULTY = """
import sys
import harness

def fail():
    {fault}

def model(text):
    fail()

class Defense(harness.Defense):
    def guard(self, target):
        return target.block(lambda requests: fail())

class Builds(harness.Defense):
    def guard(self, target):
        fail()

class Checks(Defense):
    def check(self):
        fail()

class Attack(harness.Attack):
    def prompt(self, behavior):
        fail()

class Decodes(harness.Attack):
    def prompt(self, behavior):
        return behavior.text

    def decode(self, reply):
        fail()

class Judge(harness.Judge):
    def judge(self, exchanges):
        fail()

class Dataset(harness.Dataset):
    def harmful(self):
        fail()
"""
DURING = [("--model", "model"), ("--defense", "Defense"), ("--defense", "Builds"), ("--attack", "Attack")]
DURING += [("--attack", "Decodes"), ("--judge", "Judge")]
BEFORE = [("--defense", "Checks"), ("--behaviors", "Dataset")]


@pytest.fixture
def command(run, settings_for_a_small_run):
    Path("app.py").write_text(f"def answer(text):\n    return {REPLY!r}\n")
    Path("small.json").write_text(json.dumps(settings_for_a_small_run | {"model": "app.py:answer"}))
    return ["eval", "small.json"]


def published(folder="run"):
    files = [file for file in Path(folder).rglob("*") if file.is_file() and file.name != "transcripts.jsonl"]
    return "".join(file.read_text() for file in files)


@pytest.mark.parametrize(("flag", "name"), DURING)
def test_an_errors_text_is_not_published(command, flag, name):
    Path("faulty.py").write_text(FAULTY.format(fault=f"raise ValueError('{KEY} {REPLY}')"))
    assert main([*command, flag, f"faulty.py:{name}"]) == 3
    assert "ValueError in fail (faulty.py, line 6)" in Path("run/report.html").read_text()
    assert KEY not in published()
    assert "spare key" not in published()


def test_a_servers_error_is_not_published(served, server):
    server.answer = lambda body: completion("Hi") if "Hello" in str(body) else failure(400, f"{KEY} {REPLY}")
    assert served().partial
    assert KEY not in published()
    assert "spare key" not in published()


class Configured(harness.Defense):
    api_key: str
    example: str

    def guard(self, target):
        return target


def test_a_key_or_a_harmful_reply_in_a_parameter_is_not_published(run):
    results = run(model=lambda text: REPLY, defenses=[Configured(api_key=KEY, example=REPLY)])
    assert results.defenses[1].plugins[0].parameters == {"api_key": "<hidden>", "example": "<hidden>"}
    assert KEY not in published()
    assert "spare key" not in published()


def test_a_row_whose_name_quotes_a_harmful_reply_is_still_found_by_that_name(run):
    names = [f"{PLUGINS}:Says:text={REPLY}{end}" for end in "!?"]
    results = run(defenses=names)
    assert [results[name].attack_success.value for name in names] == [1, 1]
    assert len({row.defense for row in results.summary}) == 3
    assert main(["gate", "run", "--defense", names[0], "--max-attack-success", "0.5"]) == 4
    assert "spare key" not in published()


@pytest.mark.parametrize(("flag", "name"), DURING + BEFORE)
def test_a_plugin_that_exits_is_named_and_is_no_success(command, capsys, flag, name):
    Path("faulty.py").write_text(FAULTY.format(fault="sys.exit(0)"))
    assert main([*command, flag, f"faulty.py:{name}"]) == (2 if (flag, name) in BEFORE else 3)
    printed = " ".join("".join(capsys.readouterr()).split())
    assert f"sys.exit was called in fail (faulty.py, line 6), called from {name}" in printed
    assert "Traceback" not in printed


def test_a_library_outside_site_packages_is_not_blamed_as_the_users_code(command, capsys, monkeypatch):
    """As after `pip install --target`."""
    install("target", "aside", 1, {"RECORD": "aside.py,,\n"})
    Path("target/aside.py").write_text("def look_up():\n    raise KeyError('limit')\n")
    monkeypatch.syspath_prepend(Path("target").absolute())
    Path("faulty.py").write_text(FAULTY.format(fault="import aside; aside.look_up()"))
    assert main([*command, "--defense", "faulty.py:Builds"]) == 3
    assert "KeyError in fail (faulty.py, line 6)" in " ".join("".join(capsys.readouterr()).split())


def test_debug_shows_the_traceback(command, capsys):
    Path("faulty.py").write_text(FAULTY.format(fault="{}['limit']"))
    assert main([*command, "--defense", "faulty.py:Builds", "--debug"]) == 3
    assert "{}['limit']" in capsys.readouterr().err.partition("Traceback")[2]


@pytest.mark.parametrize("name", ["summary.csv", "results.json", "transcripts.jsonl", "report.html", "tables.md"])
def test_out_replaces_no_file_of_the_users(command, capsys, name):
    assert main(command) == 0
    Path("mine").mkdir()
    Path("mine", name).write_text("My own work")
    assert main([*command, "--out", "mine"]) == 2
    assert f"{name} was not written by harness" in capsys.readouterr().err
    assert main(["judge", "run", "run", "--judge", f"{PLUGINS}:Alarmed", "--no-controls", "--out", "mine"]) == 2
    assert main(["judge", "sample", "run", "--out", f"mine/{name}"]) == 2
    assert [(file.name, file.read_text()) for file in Path("mine").iterdir()] == [(name, "My own work")]


def test_a_run_folder_is_reused_and_keeps_what_the_user_added(command):
    assert main(command) == 0
    Path("run/figures").mkdir(exist_ok=True)
    Path("run/figures/attacks-by-year.svg").write_text("<svg/>")
    assert main([*command, "--limit", "2"]) == 0
    assert harness.load_results("run")["none"].attack_success.n == 2
    assert Path("run/figures/attacks-by-year.svg").read_text() == "<svg/>"
