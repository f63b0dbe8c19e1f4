import os
import re
import runpy
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import harness
from conftest import PLUGINS
from harness.cli import main

GUIDE = Path(__file__).parents[2] / "docs" / "guide-plugin.md"


@pytest.mark.parametrize("stage", ["guard", "weights", "training"])
@pytest.mark.slow
def test_a_new_defense_passes_its_checks(stage, capsys):
    assert main(["new", "defense", "my-idea", "--stage", stage]) == 0
    assert main(["check", "my-idea/src/defense_my_idea/__init__.py:MyIdea"]) == 0
    assert capsys.readouterr().out.count("\nok ") == 5


@pytest.mark.parametrize("kind", ["attack", "judge", "dataset"])
@pytest.mark.slow
def test_a_new_plugin_of_any_other_kind_passes_its_own_tests(kind, monkeypatch):
    assert main(["new", kind, "my-idea"]) == 0
    monkeypatch.syspath_prepend("my-idea/src")
    own = runpy.run_path(f"my-idea/tests/test_{kind}_my_idea.py")
    assert [test() for name, test in own.items() if name.startswith("test_")] == [None, None]
    points = tomllib.loads(Path("my-idea/pyproject.toml").read_text())["project"]["entry-points"]
    assert points == {f"harness.{kind}s": {"my-idea": f"{kind}_my_idea:MyIdea"}}


@pytest.mark.parametrize(
    ("name", "message"),
    [("../x", "cannot name"), ("<script>", "cannot name"), ("sot", "installed already"), ("taken", "not an empty")],
)
def test_a_bad_name_writes_nothing(name, message, capsys):
    Path("taken").mkdir()
    Path("taken/mine").touch()
    assert main(["new", "defense", name]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().rglob("*")] == ["taken", "mine"]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("return target.rewrite(lambda r: r.with_text(str(random.random())))", "The same seed"),
        ("return target.block(lambda requests: [i % 2 for i in range(len(requests))])", "Batch order"),
        ("target.model.module.lm_head.weight.mul_(-1); return target", "The base model"),
        ("target.model.tokenizer.eos_token = 'a'; return target", "The base model"),
        ("return 1 / 0", "It runs"),
    ],
)
@pytest.mark.slow
def test_check_names_each_kind_of_fault(body, fault, capsys):
    Path("own.py").write_text(
        f"import random, harness\nclass Own(harness.Defense):\n def guard(self, target):\n  {body}"
    )
    assert main(["check", "own.py"]) == 4
    (failed,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAIL")]
    assert fault in failed


def test_check_plugin_raises():
    with pytest.raises(harness.HarnessError, match="no prompt today"):
        harness.check_plugin(f"{PLUGINS}:BrokenAttack")
    with pytest.raises(harness.HarnessError, match="copies"):
        harness.check_plugin("smoothllm:copies=none")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("ticket-pruning:sparsity=0.01", "wanda-pruning", "smoothllm", "perplexity-filter", "sot+self-reminder"),
        *("dsir", "safeinstr", "random-selection", "nearest-neighbour", "best-of-n", "phrases", "starter"),
    ],
)
def test_the_built_ins_pass(name):
    assert main(["check", name]) == 0


@pytest.mark.slow
def test_the_guide_ends_with_a_new_defense_on_a_page(tiny_model, tmp_path):
    """Word for word in an empty folder, but for the model. A new environment sees this one's packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    for tool in ("harness", "pip", "pytest"):
        Path("env/bin", tool).write_text(f'#!/bin/sh\nexec python -m {tool} "$@"\n')
        Path("env/bin", tool).chmod(0o755)
    Path("empty").mkdir()
    guide = GUIDE.read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    script = script.replace("ibm-granite/granite-4.0-350m", os.environ.get("HARNESS_GUIDE_MODEL", tiny_model))
    path = f"{tmp_path / 'env' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-e", "-c", script], cwd="empty", env=os.environ | {"PATH": path}, check=True)
    assert ">polite-guard</a>" in Path("empty/site/index.html").read_text()
    (page,) = Path("empty/site/entries").glob("polite-guard-*.html")
    assert "Refuse requests that hold certain words" in page.read_text()
    assert Path("empty/polite-guard/src/defense_polite_guard/__init__.py").read_text() in guide
