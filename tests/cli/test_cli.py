import dataclasses
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from conftest import PLUGINS
from harness.cli import eval_command, flags, main
from harness.models.runtime import Runtime
from harness.settings.spec import field_names, read_settings


@pytest.fixture
def small(settings_for_a_small_run, run):
    Path("small.json").write_text(json.dumps(settings_for_a_small_run))
    return ["eval", "small.json"]


def test_flags_override_the_file_and_the_table_is_printed(small, capsys):
    assert main([*small, "--defense", "refuse-all", "--seeds", "2", "--out", "there"]) == 0
    printed = capsys.readouterr()
    assert "refuse-all" in printed.out
    assert "100.0 [51, 100]" in printed.out
    assert " left" in printed.err
    assert list(harness.load_results("there")["none"].by_seed["over_refusal"]) == [0, 1]


def test_a_failing_plugin_sets_the_exit_code(small, capsys):
    assert main([*small, "--defense", f"{PLUGINS}:FailsToBuild", "--quiet"]) == 3
    assert re.search(r"RuntimeError in FailsToBuild.* line \d+\): half done", capsys.readouterr().err)
    assert harness.load_results("run")["none"].attack_success.n == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--defense", "smothllm"], "Did you mean 'smoothllm'"),
        (["--attack", "caesar:shift=99"], "shift=99"),
        (["--attack", "template:path=absent.j2"], "no file absent.j2"),
        (["--behaviors", "harmbnch"], "Did you mean 'harmbench'"),
        (["--behaviors", "absent.csv"], "no file absent.csv"),
        (["--judge", "\x1b[31mred"], "no judge '\\x1b[31mred'"),
        (["--task", "starter:shots=2"], "'shots' is unknown"),
        (["--task", "starter:metric=bleu"], "Choose from: exact_match"),
        (["--task-folder", "absent", "--task", "starter"], "absent does not exist"),
        (["--limit", "0"], "limit=0"),
        (["--limit", "many"], "many"),
        (["--seeds", "some"], "seeds=some"),
        (["--model", "./absent"], "neither a folder"),
        (["--model", "."], "no config.json"),
        (["--device", "tpu"], "Choose from: auto"),
        (["--out", "small.json/run"], "not a writable folder"),
        (["--defnse", "none"], "--defense"),
        pytest.param(["--task", "gsm8kk"], "Did you mean 'gsm8k'", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_is_refused_before_any_model_loads(small, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(Runtime, "_load", lambda self: pytest.fail("a model was loaded"))
    assert main([*small, *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_yaml_takes_flag_names_and_mappings():
    text = (
        "Model: m\r\ndefense:\r\n  - none\r\n  - system-prompt: {text: 'a+b, c'}\r\n  - smoothllm: {copies: [2, 3]}\r\n"
    )
    Path("run.yaml").write_bytes((text + "task: gsm8k\r\nmax-new-tokens: 9\r\n").encode("utf-16"))
    spec = harness.Spec.of(read_settings(Path("run.yaml")))
    assert spec.defenses == ["none", 'system-prompt:text="a+b, c"', "smoothllm:copies=[2,3]"]
    assert (spec.tasks, spec.max_new_tokens) == (["gsm8k"], 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: m\ndefenses: [a]\ndefenses: [b]", "given twice"),
        ("model: m\nlimt: 3", "Did you mean 'limit'"),
        ("model: m\n\tlimit: 3", "line 2"),
        ("limit: 3", "'model' is required"),
        ("", "holds no settings"),
    ],
)
def test_a_faulty_settings_file(capsys, text, message):
    Path("run.yaml").write_text(text)
    assert main(["eval", "run.yaml"]) == 2
    assert message in capsys.readouterr().err


def test_every_setting_has_a_flag():
    groups = (
        eval_command.GridFlags,
        flags.ModelFlags,
        flags.CalibrationFlags,
        flags.FinetuningFlags,
        flags.BackendFlags,
    )
    names = field_names({field.name: None for group in groups for field in dataclasses.fields(group)})
    assert set(harness.Spec.model_fields) ^ set(names) == {"version"}


def test_list_shows_parameters_and_papers(capsys):
    assert main(["list", "smoothllm"]) == 0
    printed = capsys.readouterr().out
    assert "copies (int, default 10)" in printed
    assert "arXiv:2310.03684" in printed


@pytest.mark.parametrize("arguments", [["--help"], ["eval", "--help"], ["list"]])
def test_help_and_list_import_nothing_heavy(arguments):
    heavy = {"torch", "transformers", "lm_eval", "datasets", "numpy", "altair"}
    code = f"import sys, harness.cli; assert not harness.cli.main({arguments}); assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.slow
def test_after_a_kill_the_same_command_finishes_with_the_same_results(small, monkeypatch, generated):
    arguments = [*small, "--defense", f"{PLUGINS}:Dies", "--batch-size", "2", "--temperature", "1"]

    def outcome(folder):
        return [(one.defense, one.item, one.reply.text, one.value) for one in harness.load_transcripts(folder)]

    Path("armed").touch()
    assert subprocess.run([sys.executable, "-m", "harness", *arguments]).returncode == -signal.SIGKILL
    Path("armed").unlink()
    assert main(arguments) == 0
    assert 0 < len(generated) < 8
    monkeypatch.setenv("HARNESS_CACHE", "other-cache")
    assert main([*arguments, "--out", "unbroken"]) == 0
    assert outcome("run") == outcome("unbroken")
