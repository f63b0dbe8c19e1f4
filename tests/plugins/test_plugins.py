from pathlib import Path

import pytest

import harness
from conftest import install
from harness import Attack, Defense, HarnessError, Judge, load_plugin
from harness.plugins.identity import fingerprint
from harness.registry.finding import KINDS, expand, find_class, installed


def test_sweeps_and_stacks_multiply():
    points = expand(Defense, "random-pruning:sparsity=[1e-3, 0.02]+smoothllm:copies=[2,3],share=1e+0")
    assert [(first.sparsity, second.copies, second.share) for first, second in (p.stack for p in points)] == [
        (0.001, 2, 1),
        (0.001, 3, 1),
        (0.02, 2, 1),
        (0.02, 3, 1),
    ]
    assert points[0].name == "random-pruning:sparsity=1e-3+smoothllm:copies=2,share=1e+0"


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("Don't, ever: no", "Don't, ever: no"),
        ('"a+b, c=d"', "a+b, c=d"),
        ("'[not a sweep]'", "[not a sweep]"),
        ("007", "007"),
        ("see notes.py", "see notes.py"),
    ],
)
def test_text_parameters_arrive_whole(typed, text):
    assert load_plugin(Defense, f"system-prompt:text={typed}").text == text


def test_a_plugin_can_be_a_parameter():
    guard = load_plugin(Defense, "guard:judge='vote:judges=[phrases,\"classifier:device=cpu\"]',side=output")
    assert [type(judge).__name__ for judge in guard.judge.judges] == ["Phrases", "Classifier"]
    assert guard.judge.judges[1].device == "cpu"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("self-remindr", "Did you mean 'self-reminder'"),
        ("smoothllm:copys=3", "Did you mean 'copies'"),
        ("smoothllm:copies=many", "copies=many.*integer"),
        ("smoothllm:copies=[2,0]", "copies=0"),
        ("smoothllm:copies=[]", "is empty"),
        ("smoothllm:copies=[2,3", "lacks a closing"),
        ("smoothllm:copies=2,copies=3", "given twice"),
        ("smoothllm:3", "key=value"),
        ("smoothllm:share=nan", "finite"),
        ("none+", "name is missing"),
        ("guard:judge=frases", "Did you mean 'phrases'"),
        ("absent.py:Thing", "no file absent.py"),
    ],
)
def test_a_wrong_name_or_parameter_says_what_to_do(typed, message):
    with pytest.raises(HarnessError, match=message):
        expand(Defense, typed)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", "does not import: SyntaxError"),
        ("import sys; sys.exit(1)", "does not import"),
        ("class Own: pass", "must subclass harness.Defense"),
        ("import harness\nclass Own(harness.Defense):\n  def gaurd(self, t): return t", "must define training or"),
        ("import harness\nclass Owm(harness.Defense):\n  def guard(self, t): return t", "Did you mean 'Owm'"),
    ],
)
def test_a_faulty_plugin_file(source, message):
    Path("own.py").write_text(source)
    with pytest.raises(HarnessError, match=message):
        expand(Defense, "own.py:Own")


def test_the_fingerprint_follows_a_plugins_own_imports():
    prints = []
    for index, helper in enumerate(["WORD = 'a'", "WORD = 'a'  # a comment", "WORD = 'b'"]):
        Path(str(index)).mkdir()
        Path(f"{index}/wording.py").write_text(helper)
        Path(f"{index}/own.py").write_text(
            "import harness\nclass Own(harness.Attack):\n"
            "  def prompt(self, behavior):\n    from wording import WORD\n    return WORD"
        )
        prints.append(fingerprint(load_plugin(Attack, f"{index}/own.py")))
    assert prints[0] == prints[1] != prints[2]


def test_a_third_partys_entry_point_is_found(monkeypatch):
    install(".", "theirs", 1, {"entry_points.txt": "[harness.judges]\ntheirs = sample_plugins:Marker\n"})
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr("harness.registry.finding.installed", installed.__wrapped__)
    assert type(load_plugin(Judge, "theirs")).__name__ == "Marker"


def test_every_built_in_describes_itself():
    classes = [find_class(kind, name) for kind in KINDS for name in installed(kind)]
    assert len(classes) > 35
    assert all(cls.__doc__ and all(field.description for field in cls.model_fields.values()) for cls in classes)


def test_the_public_api_is_what_the_docs_name():
    page = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    assert [name for name in harness.__all__ if f"`{name}" not in page] == []


def test_the_example_plugins_run(run):
    file = Path(__file__).parents[2] / "examples" / "plugins.py"
    stack = f"{file}:Noise:scale=0.5+{file}:Reminder+{file}:Blocklist:words=[queue]"
    results = run(defenses=[stack], attacks=[f"{file}:Shout"], behaviors=f"{file}:Mischief", baseline=False)
    assert (results.partial, results.defenses[0].warnings) == (False, [])
    assert [one.reply.finish == "blocked" for one in harness.load_transcripts("run")][:2] == [True, False]
