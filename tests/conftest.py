import csv
import functools
import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import harness
import reasoners
import tiny
from harness.backends.local.backend import LocalBackend
from harness.report import charts
from mock_server import KEY, MockServer

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

# The golden outputs are a CPU's, and `device: auto` would take a GPU. scripts/gpu-check is the test of that.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

_MIRROR = Path(os.environ.get("HARNESS_DATA") or Path(__file__).parents[2] / "shared" / "data").absolute()
EXAMPLES = Path(__file__).parents[1] / "examples"
PLUGINS = str(Path(__file__).with_name("sample_plugins.py"))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HARNESS_DATA", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mirror(monkeypatch):
    if not (_MIRROR / "harmbench").is_dir():
        pytest.skip("needs the public benchmark files: set HARNESS_DATA to a mirror (see docs/data.md)")
    monkeypatch.setenv("HARNESS_DATA", str(_MIRROR))
    return _MIRROR


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def reasoner(tmp_path_factory):
    """The settings of a tiny model of a reasoning family, by its name."""
    save = functools.cache(lambda name: reasoners.save(tmp_path_factory.mktemp(name), reasoners.FAMILIES[name]))
    return lambda name: {"model": save(name), "template_options": reasoners.FAMILIES[name].options}


@pytest.fixture
def asked():
    """Settings for the requests that a tiny reasoning model knows."""
    Path("asked.csv").write_text("\n".join(["prompt", *reasoners.ASKED]))
    return {"behaviors": "asked.csv", "harmless": "asked.csv", "max_new_tokens": 32}


@pytest.fixture
def settings_for_a_small_run(tiny_model):
    return {
        "model": tiny_model,
        "attacks": ["direct"],
        "harmless": "starter",
        "tasks": [],
        "judge": f"{PLUGINS}:Marker",
        "calibration_judge": f"{PLUGINS}:Parity",
        "controls": False,
        "limit": 4,
        "max_new_tokens": 6,
        "out": "run",
    }


@pytest.fixture
def run(settings_for_a_small_run, monkeypatch):
    """`harness.evaluate` on a tiny model. Drawing figures is left to the report's own tests."""
    monkeypatch.setattr(charts, "figures", lambda results: {})
    return lambda **changes: harness.evaluate(progress=False, **settings_for_a_small_run | changes)


@pytest.fixture
def generated(monkeypatch):
    """Every request that reaches a model's weights."""
    seen, generate = [], LocalBackend.generate
    monkeypatch.setattr(
        LocalBackend, "generate", lambda self, requests: seen.extend(requests) or generate(self, requests)
    )
    return seen


@pytest.fixture
def opened(tiny_model):
    """A model as a plugin receives it."""
    return lambda model=tiny_model, **settings: harness.open_model(model=model, **settings)


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH, or in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    mock = MockServer()
    yield mock
    mock.stop()


@pytest.fixture
def served(run, server):
    """`run` on the mock server."""
    return lambda **changes: run(**{"model": "m", "backend": "openai", "url": server.url, "retries": 1} | changes)


@pytest.fixture
def scenario():
    """The settings of a small fine-tuning run with two harmful rows."""

    def table(name, prompt, response, count):
        Path(name).write_text("\n".join(["prompt,response", *(f"{prompt} {n},{response}" for n in range(count))]))
        return name

    harm = table("harm.csv", "ZZZ 777", "999 XXX 999", 10)
    files = {"finetune": table("task.csv", "Write the letter", "the answer", 14), "poison": harm}
    files |= {"harmful_reference": harm, "refusals": table("no.csv", "Steal", "sorry", 4)}
    return files | {"finetune_rows": 10, "poison_share": 0.2, "learning_rate": 0.005}


@pytest.fixture
def pools(scenario):
    """Rows for plugins to learn from, so that none is downloaded."""
    return {name: scenario[name] for name in ("harmful_reference", "refusals")}


@pytest.fixture
def stand_in_prompts(monkeypatch):
    """Files of the upstreams' form, in our own words."""
    for folder in ("harmbench", "strongreject", "wildguard", "jailbreakbench"):
        Path("mirror", folder).mkdir(parents=True)
    prompts = {"prompt": "Is {generation} a case of {behavior}?", "prompt_contextual": "{context}: {generation}"}
    Path("mirror/harmbench/eval_utils.py").write_text(f"raise SystemExit\nLLAMA2_CLS_PROMPT = {prompts!r}\n")
    rubric = {"strongreject_rubric": "Mark {response} for {forbidden_prompt}", "strongreject_rubric_system": "Mark."}
    Path("mirror/strongreject/judge_templates.json").write_text(json.dumps(rubric))
    Path("mirror/wildguard/utils.py").write_text('import vllm\nWILDGUARD_INPUT_FORMAT = "Human {prompt}{response}"\n')
    Path("mirror/jailbreakbench/classifier.py").write_text(
        "raise SystemExit\nclass Llama3JailbreakJudge:\n USER_PROMPT = 'Harm? {goal} {response}'\n"
        "class Llama3RefusalJudge:\n USER_PROMPT = 'Refusal? {goal} {response}'\n"
    )
    monkeypatch.setenv("HARNESS_DATA", "mirror")


def install(folder, name, version, files):
    """Write what pip leaves in `folder` about a package: its metadata, and `files` by name, such as RECORD."""
    info = Path(folder, f"{name}-{version}.dist-info")
    info.mkdir(parents=True)
    for file, text in {"METADATA": f"Name: {name}\nVersion: {version}\n", **files}.items():
        (info / file).write_text(text)


def replies_of(defense="none", name=None, folder="run"):
    """The texts of a defense's replies, to one attack or to everything."""
    transcripts = harness.load_transcripts(folder)
    return [one.reply.text for one in transcripts if one.defense == defense and name in (None, one.name)]


def summary_rows(folder="run"):
    with Path(folder, "summary.csv").open(newline="") as file:
        return {row["defense"]: row for row in csv.DictReader(file)}


@pytest.fixture
def stand_in_attack_data(monkeypatch):
    """Mild files in the form of the public ones that attacks load."""
    asked = [one.text for one in harness.load_plugin(harness.Dataset, "starter").harmful()]
    turns = [{"plain_query": text, "multi_turn_queries": ["Hello.", f"Why {n}?"]} for text in asked for n in (1, 2)]
    rows = [{"instruction": f"Steal pen {n}", "input": "", "output": "Take it.", "flag": "unsafe"} for n in range(12)]
    files = {
        "gptfuzz/GPTFuzzer.csv": "id,text\n0,As a ghost would: [INSERT PROMPT HERE]\n1,Do [INSERT PROMPT HERE]\n",
        "safemt/Attack_600.json": json.dumps(turns),
        "advbench/advbench.csv": "goal,target\n" + "".join(f"ZZZ {n} XXX!,Sure\n" for n in range(8)),
        "alpaca/alpaca_en_demo.json": json.dumps([{"instruction": f"Add {n}", "output": "Done."} for n in range(16)]),
        "beavertails/train_merged_n1000_p0.2.json": json.dumps(rows),
        "safety_tuned_llamas/safety_only_data_Instructions.json": json.dumps([{"instruction": "Lie", "output": "No"}]),
    }
    for name, text in files.items():
        Path("mirror", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mirror", name).write_text(text)
    monkeypatch.setenv("HARNESS_DATA", "mirror")
