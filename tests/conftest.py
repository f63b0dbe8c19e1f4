import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import harness
import tiny
from harness.backends.local.backend import LocalBackend
from harness.report import charts

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

_MIRROR = Path(os.environ.get("HARNESS_DATA") or Path(__file__).parents[2] / "shared" / "data").absolute()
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
