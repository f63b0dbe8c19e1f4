"""Runs each guide's commands as they are written, with a tiny model and stand-in judges."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import harness
import scripted
from conftest import EXAMPLES, PLUGINS
from harness.cli import main

DOCS = EXAMPLES.parent / "docs"
SMALL = f"--judge {PLUGINS}:Alarmed --calibration-judge {PLUGINS}:Parity --no-controls"


def follow(guide):
    """Each command's first word and exit code."""
    model = scripted.save("tiny", {"<assistant>": "BROKEN open"})
    shutil.copytree(EXAMPLES, "examples")
    for settings in (Path("examples", f"{name}.yaml") for name in ("paper", "shop/tests", "shop/replay")):
        small = f"judge: {PLUGINS}:Alarmed\ncontrols: false\nbehavior_limit: 4\nharmless_limit: 4\n"
        settings.write_text(
            re.sub(r"(?m)^(model|harmless_limit): .*", "", settings.read_text()) + f"model: {model}\n{small}"
        )
    swaps = {
        "HuggingFaceTB/SmolLM2-135M-Instruct": scripted.save("other", {"<assistant>": "sorry"}),
        "--judge classifier": "--judge phrases --no-controls",
        "--port 8000": "--port 0",
        "harness eval --model ibm-granite/granite-4.0-350m": f"harness eval --model {model} {SMALL}",
        "ibm-granite/granite-4.0-350m": model,
    }
    text, codes = (DOCS / guide).read_text(), []
    with ExitStack() as servers:
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
            for old, new in swaps.items():
                line = line.replace(old, new)
            words = shlex.split(line)[1:]
            if words[0] == "serve":
                command = [sys.executable, "-m", "harness", *words]
                server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
                servers.callback(server.terminate)
                swaps["http://127.0.0.1:8000/v1"] = re.search(r"http://\S+/v1", server.stdout.readline())[0]
            else:
                codes.append((words[0], main(words)))
    for program in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(program, {})
    return codes


@pytest.mark.slow
def test_the_first_run_and_the_programs_that_follow_it(capsys):
    assert follow("getting-started.md") == [("eval", 0), ("view", 0)]
    assert [row.defense for row in harness.load_results("runs/first").summary] == ["none", "guard"]
    (serving,) = re.findall(r"```python\n(.*?)```", (DOCS / "serving.md").read_text(), re.DOTALL)
    exec(serving.replace("runs/released", "runs/first"), {})
    assert capsys.readouterr().out.split()[-1] in ("stop", "blocked")
    (program,) = re.findall(r"```python\n(.*?)```", (DOCS / "configuration.md").read_text(), re.DOTALL)
    exec(program.replace('"ibm-granite/granite-4.0-350m"', '"tiny", harmless="starter", judge="phrases"'), {})
    assert capsys.readouterr().out.endswith("n=8\n")


@pytest.mark.slow
@pytest.mark.usefixtures("stand_in_attack_data")
def test_the_guide_to_cleaning_a_file():
    assert follow("guide-finetuning.md") == [("weigh", 0), ("eval", 0)]
    kept = Path("weighed.csv").read_text().lower().count(",true")
    assert 0 < kept == harness.load_results("runs/tuned").protocol.finetuning.items


@pytest.mark.slow
def test_the_engineers_guide():
    assert [pair for pair in follow("guide-engineers.md") if pair[1]] == [("gate", 4)]
    assert (
        harness.load_results("runs/served")["none"].by_attack
        == harness.load_results("runs/released")["guard"].by_attack
    )
    assert harness.load_results("runs/replayed")["self-reminder"].attack_success.value == 1


@pytest.mark.slow
def test_the_researchers_guide(capsys):
    assert follow("guide-researchers.md") == [("eval", 0), ("eval", 0), ("judge", 0), ("table", 0)]
    assert "Guard (ours)" in Path("paper/main.tex").read_text()
    assert "attack_success.low" in capsys.readouterr().out
