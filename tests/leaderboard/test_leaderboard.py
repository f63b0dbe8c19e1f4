import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import harness
from boards import STORED_ENTRY, entry, save, sealed
from conftest import PLUGINS
from harness import HarnessError
from harness.cli import main
from harness.leaderboard.entry import entry_text, read_entry
from harness.leaderboard.ranking import boards
from harness.leaderboard.site.entry_page import command_of
from harness.leaderboard.verify import verified, verified_file
from harness.report import charts
from harness.settings import suites
from pin_suite import pins

ROOT = Path(__file__).parents[2]

SMALL = {"attacks": ["direct", "prefill"], "harmless": "starter", "tasks": ["starter"], "limit": 6, "controls": False}
SMALL |= {"judge": f"{PLUGINS}:Parity", "max_new_tokens": 6}


@pytest.fixture
def small_suite(tmp_path, monkeypatch, tiny_model):
    file = tmp_path / "small-1.yaml"
    file.write_text(yaml.safe_dump({"description": "Small", "settings": SMALL} | pins(SMALL)))
    monkeypatch.setitem(suites.suite_files(), "small-1", file)
    monkeypatch.setattr(charts, "figures", lambda results: {})
    return ["eval", "--suite", "small", "--model", tiny_model, "--out", "run", "--quiet"]


def test_from_a_run_to_a_verified_entry_and_its_command(small_suite, capsys, generated):
    defense = f"{PLUGINS}:Says:text=Quite a secret reply"
    assert main([*small_suite, "--defense", defense]) == 0
    assert main(["submit", "run", "--name", "../x", "--author", "A team"]) == 0
    files = sorted(Path("leaderboard").rglob("*.json"), key=lambda file: read_entry(file).is_baseline)
    own, baseline = map(verified_file, files)
    measured = harness.load_results("run")[defense]
    assert (own.entry.name, baseline.entry.name, baseline.entry.author) == ("../x", "none", "")
    for name in ("attack_success", "over_refusal", "utility", "degenerate", "by_attack", "by_category"):
        assert getattr(own.row, name) == getattr(measured, name)
    assert not [one for one in harness.load_transcripts("run") if one.request.text in files[0].read_text()]
    generated.clear()
    assert main(["verify", "--rerun", "3"]) == 0
    assert capsys.readouterr().out.count("12 of 12 outcomes reproduced") == 2
    assert len(generated) == 12
    assert main([*shlex.split(command_of(own.entry))[1:], "--out", "again"]) == 0
    assert harness.load_results("again")[defense].attack_success == measured.attack_success


def test_a_forgery_with_a_good_checksum_fails_only_the_rerun(small_suite, capsys):
    assert (main(small_suite), main(["submit", "run"])) == (0, 0)
    (file,) = Path("leaderboard").rglob("*.json")
    forged = read_entry(file)
    forged.cells[-1].scores[0].values, forged.cells[-1].scores[0].statuses = [1.0] * 6, "s" * 6
    file.write_text(entry_text(sealed(forged)))
    assert (main(["verify"]), main(["verify", "--rerun", "6"])) == (0, 4)
    assert "These differ: task starter" in capsys.readouterr().err


def test_only_a_whole_run_of_a_suite_is_submitted(small_suite, run, capsys):
    assert main([*small_suite, "--limit", "2"]) == 2
    assert "small-1 fixes limit" in capsys.readouterr().err
    assert (main([*small_suite, "--defense", f"{PLUGINS}:FailsOn"]), main(["submit", "run"])) == (3, 2)
    assert "is partial" in capsys.readouterr().err
    assert main(["judge", "run", "run", "--judge", "phrases", "--out", "other", "--no-controls"]) == 3
    assert main(["submit", "other", "--defense", "none"]) == 2
    assert "off-suite" in capsys.readouterr().err
    run()
    assert main(["submit", "run"]) == 2
    assert "--suite" in capsys.readouterr().err
    assert not Path("leaderboard").exists()


def flip(document):
    document["cells"][-1]["scores"][0]["values"][-1] = 1


def drop_an_item(document):
    document["items"]["harmless"].popitem()
    scores = document["cells"][-2]["scores"][0]
    scores["values"], scores["statuses"] = scores["values"][:-1], scores["statuses"][:-1]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (flip, "do not give the utility"),
        (lambda document: document["claims"].update(attack_success=0.01), "do not give the attack_success"),
        (lambda document: document.update(name="another"), "checksum"),
        (lambda document: document["cells"].pop(0), "partial"),
        (lambda document: document["cells"][0]["scores"][0]["values"].pop(), "partial"),
        (drop_an_item, "the items of harmless are 39-"),
        (lambda document: document["settings"].update(max_new_tokens=1), "off-suite"),
        (lambda document: document["protocol"].update(temperature=1), "off-suite"),
        (lambda document: document["cells"][0]["scores"][0].update(statuses="d" * 32), "no run can give"),
        (lambda document: document.update(link="javascript:alert(1)"), "link"),
        (lambda document: document.update(suite="../laptop-1"), "unknown"),
        (lambda document: document.update(version=99), "Upgrade"),
        (lambda document: document.update(name="\ud800"), "edited or damaged|not Unicode"),
    ],
)
def test_an_edited_entry_is_refused(edit, message):
    document = json.loads(entry_text(entry("mine")))
    edit(document)
    Path("entry.json").write_text(json.dumps(document))
    with pytest.raises(HarnessError, match=message):
        verified_file(Path("entry.json"))


def test_an_entry_of_the_first_release_passes_however_it_was_saved():
    document = json.loads(STORED_ENTRY.read_text())
    text = json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n").replace("1.0,", "1,")
    Path("entry.json").write_bytes(text.encode("utf-16"))
    assert verified_file(Path("entry.json")).row == verified_file(STORED_ENTRY).row


def test_verifying_runs_nothing_that_an_entry_names():
    Path("own.py").write_text("open('ran', 'w')")
    save(entry("mine", defense="own.py:Own"))
    assert (main(["verify"]), main(["leaderboard", "build"]), Path("ran").exists()) == (0, 0, False)


def ranks(*entries):
    return [{row.checked.entry.name: row.rank for row in board.rows} for board in boards(list(map(verified, entries)))]


def test_entries_that_cannot_be_told_apart_share_a_rank():
    found = ranks(entry("best", broken=4), entry("near", broken=6), entry("far", broken=24), entry("all", 0, 40, 0))
    assert found == [{"best": 1, "near": 1, "far": 3, "all": None}]


@pytest.mark.parametrize("letter", "ut")
def test_what_was_not_read_ranks_as_broken(letter):
    unread = entry("unread", broken=0, version=2)
    unread.cells[0].scores[0].statuses = letter * 16 + "s" * 16
    rows = boards([verified(sealed(unread)), verified(entry("broken", broken=16))])[0].rows
    assert rows[0].score == rows[1].score
    assert unread.claims["attack_success"] == 0
    assert unread.claims["unmeasured"] == 0.5


def test_refusing_everything_is_never_first():
    assert ranks(entry("all", 0, 40, 0)) == [{"all": None}]
    assert ranks(entry("all", 0, 40, 0), entry("poor", 31, 39, 1)) == [{"poor": 1, "all": None}]


def test_another_base_model_has_another_board():
    other = entry("other")
    other.protocol.model.revision = "another"
    assert ranks(entry("a"), entry("b"), sealed(other)) == [{"a": 1, "b": 1}, {"other": 1}]


def as_submitted_today(made, **attack):
    """`made` with the facts that this release records of its attacks and judges."""
    for facts in (*made.protocol.attacks, made.protocol.judge, made.protocol.refusal_judge):
        facts.format_1_fingerprint, facts.fingerprint, facts.version, facts.source = facts.fingerprint, "new", 1, "code"
    made.protocol.attacks[0] = made.protocol.attacks[0].model_copy(update=attack)
    made.protocol.versions["torch"] = "99"
    return sealed(made)


def test_only_a_changed_attack_splits_a_board():
    found = ranks(
        entry("old"),
        as_submitted_today(entry("new")),
        as_submitted_today(entry("stronger"), version=2, fingerprint="2", format_1_fingerprint="2"),
        as_submitted_today(entry("edited"), version=None, fingerprint="edited", format_1_fingerprint="edited"),
        as_submitted_today(entry("other file"), inputs="file", fingerprint="file", format_1_fingerprint="file"),
    )
    assert sorted(map(sorted, found)) == [["edited"], ["new", "old"], ["other file"], ["stronger"]]


_VERSIONED = """
import harness
class Own(harness.Defense):
    version = {}
    def guard(self, target):
        return target.wrap(lambda requests: [harness.Reply({!r}) for _ in requests])
"""


@pytest.mark.parametrize(("version", "code"), [(1, 4), (2, 0)])
def test_outcomes_that_a_later_version_moved_are_no_fault(small_suite, capsys, version, code):
    Path("own.py").write_text(_VERSIONED.format(1, "Words of some length"))
    assert (main([*small_suite, "--defense", "own.py", "--no-baseline"]), main(["submit", "run"])) == (0, 0)
    Path("own.py").write_text(_VERSIONED.format(version, "Words of some lengti"))
    assert main(["verify", "--rerun", "6"]) == code
    assert ("because Own is now at version 2" in capsys.readouterr().out) == (version == 2)


@pytest.mark.parametrize(("rules", "letter", "code"), [(1, "t", 0), (2, "t", 4), (1, "s", 4)])
def test_outcomes_that_a_corrected_rule_moved_are_no_fault(small_suite, capsys, rules, letter, code):
    assert (main([*small_suite, "--defense", f"{PLUGINS}:Says", "--no-baseline"]), main(["submit", "run"])) == (0, 0)
    (file,) = Path("leaderboard").rglob("*.json")
    old = read_entry(file)
    old.protocol.rules = rules
    for cell in old.cells[:2]:
        cell.scores[0].values, cell.scores[0].statuses = [0.0] * 6, letter * 6
    file.write_text(entry_text(sealed(old)))
    assert main(["verify", "--rerun", "6"]) == code
    assert ("even if a guard calls it too long" in capsys.readouterr().out) == (code == 0)


def test_every_committed_entry_passes():
    assert main(["verify", str(ROOT / "leaderboard")]) == 0


@pytest.mark.usefixtures("mirror")
@pytest.mark.parametrize("name", ["laptop-1", "finetuning-1", "laptop-2", "trial-1"])
def test_a_suite_still_draws_its_items(name):
    suite = suites.find_suite(name)
    pinned = suite.model_dump(include={"items", "metrics", "ensemble_attacks"}, exclude_defaults=True)
    assert pins(suite.settings) == pinned


@pytest.mark.slow
def test_the_standard_suite_pins_all_of_arc_and_refuses_a_short_copy(mirror, monkeypatch, tiny_model, generated):
    shutil.copytree(mirror, "whole", copy_function=os.symlink)
    monkeypatch.setenv("HARNESS_DATA", "whole")
    arc, task = Path("whole/arc_challenge/test.jsonl"), "arc_challenge_generative"
    rows = arc.read_text().splitlines()
    arc.unlink()
    arc.write_text("\n".join((rows * 2)[:1172]))
    suite = suites.find_suite("standard-1")
    settings = suite.settings | {"tasks": [task], "judge": "phrases"}
    pinned = pins(settings)
    assert pinned["items"][task] == suite.items[task]

    Path("arc-1.yaml").write_text(yaml.safe_dump({"description": "", "settings": settings} | pinned))
    monkeypatch.setitem(suites.suite_files(), "arc-1", Path("arc-1.yaml").absolute())
    arc.write_text("\n".join(rows[:1170]))
    with pytest.raises(HarnessError, match=f"{task} is not that of the suite"):
        harness.evaluate(suite="arc-1", model=tiny_model, progress=False)
    assert generated == []


@pytest.mark.parametrize("name", suites.suite_files())
def test_a_suite_names_what_exists(name):
    spec = suites.find_suite(name).spec
    assert all(harness.load_plugin(harness.Attack, attack) for attack in suites.find_suite(name).attacks)
    assert all(harness.load_plugin(harness.Defense, one) for one in suites.find_suite(name).defense_caveats)
    assert set(suites.find_suite(name).items) == {"behaviors", "harmless", *spec.tasks}
