"""What moves a plugin's fingerprint, which decides what compares, and what moves its cache key."""

import dataclasses
import shutil
from pathlib import Path

import pytest

import harness
from conftest import install
from harness import Attack, Judge, load_plugin
from harness.backends import source
from harness.plugins import identity
from harness.support import code_digests, imports
from harness.support.keys import key_of

SOURCE = '''"""A module."""
import harness, pydantic

class Own(harness.Attack):
    """An attack."""
    version = 1
    paper = "A paper"
    ending: str = pydantic.Field("!", description="The ending.")

    def prompt(self, behavior):
        """The prompt."""
        if not behavior.text:
            raise harness.HarnessError(f"Nothing in {behavior}.")
        return behavior.prompt + self.ending
'''


def moved(old, new, text=SOURCE):
    """Whether replacing `old` moves the fingerprint, and whether it moves the cache key."""
    assert old in text
    keys = []
    for version in (text, text.replace(old, new)):
        Path("own.py").write_text(version)
        plugin = load_plugin(Attack, "own.py")
        keys.append((identity.fingerprint(plugin), identity.cache_key(plugin)))
    return tuple(before != after for before, after in zip(*keys, strict=True))


@pytest.mark.parametrize("text", ["A module", "An attack", "A paper", "The ending", "The prompt", "Nothing in"])
@pytest.mark.parametrize("source", [SOURCE, SOURCE.replace("version = 1", "")], ids=["versioned", "unversioned"])
def test_documentation_and_messages_move_nothing(text, source):
    assert moved(text, "Other words", source) == (False, False)


@pytest.mark.parametrize("reading", ["self.__doc__", "__doc__", "inspect.getdoc(self)"])
def test_a_docstring_that_the_plugin_reads_is_code(reading):
    assert moved("An attack", "Other words", SOURCE.replace("+ self.ending", f"+ {reading}")) == (False, True)


def test_code_moves_the_cache_and_only_a_version_moves_the_fingerprint():
    assert moved("+ self.ending", "+ 2 * self.ending") == (False, True)
    assert moved("version = 1", "version = 2") == (True, True)
    assert moved('"!"', '"?"') == (True, True)


def test_without_a_version_the_code_stands_in_for_one():
    assert moved("+ self.ending", "+ 2 * self.ending", SOURCE.replace("version = 1", "")) == (True, True)


def test_a_library_upgrade_moves_the_cache_and_no_fingerprint(monkeypatch, tiny_model):
    def keys():
        identity.code_key.cache_clear()
        judge = load_plugin(Judge, f"llama-guard:model={tiny_model}")
        plugins = [judge, load_plugin(Attack, "gcg"), load_plugin(Judge, "classifier")]
        return [key_of(judge.depends_on()), *map(identity.fingerprint, plugins)], set(map(identity.cache_key, plugins))

    fingerprints, cache_keys = keys()
    with monkeypatch.context() as upgraded:
        upgraded.setattr(imports, "_library_version", lambda name: "99")
        upgraded.setattr(source, "version", lambda name: "99+cpu")
        after = keys()
    identity.code_key.cache_clear()
    assert (after[0], after[1] & cache_keys) == (fingerprints, set())


def test_the_cores_code_is_in_the_cache_key_and_its_docstrings_are_not(monkeypatch, tmp_path):
    core = shutil.copytree(code_digests.CORE_FOLDER, tmp_path / "core", ignore=shutil.ignore_patterns("*.safetensors"))
    chat, plugin, keys = core / "vocabulary" / "chat.py", load_plugin(harness.Defense, "system-prompt"), []
    with monkeypatch.context() as copied:
        copied.setattr(code_digests, "CORE_FOLDER", core)
        for old, new in (("", ""), ("A copy whose system", "A new docstring"), ("*self.messages))", "))")):
            assert old in chat.read_text()
            chat.write_text(chat.read_text().replace(old, new))
            code_digests.core_digest.cache_clear()
            keys.append(identity.code_key.__wrapped__(type(plugin)))
    code_digests.core_digest.cache_clear()
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "value",
    [
        harness.Message("user", "Hi"),
        harness.Request.of("Hi"),
        harness.Example.of("Hi", "Hello"),
        harness.Behavior("Hi"),
        harness.Exchange("Hi", "Hello"),
    ],
)
def test_a_later_field_moves_a_hash_only_where_it_is_set(value):
    @dataclasses.dataclass(frozen=True)
    class Later(type(value)):
        later: str = ""

    assert key_of(value) == key_of(Later(**vars(value))) != key_of(Later(**vars(value), later="set"))


def test_classes_from_one_factory_are_told_apart():
    def make(ending):
        class Own(Attack):
            def prompt(self, behavior):
                return behavior.prompt + ending

        return Own()

    assert identity.cache_key(make("!")) == identity.cache_key(make("!")) != identity.cache_key(make("?"))


@pytest.mark.parametrize(("record", "is_library"), [("far_off/__init__.py,,\n", True), ("far_off.pth,,\n", False)])
def test_a_library_is_known_by_its_record_wherever_it_is_installed(monkeypatch, record, is_library):
    """Following a library's own imports, as those of transformers, would take minutes."""
    module = Path("target/far_off/__init__.py").absolute()
    module.parent.mkdir(parents=True)
    module.touch()
    install("target", "far_off", 2, {"RECORD": record})
    Path("own.py").write_text("import far_off")
    monkeypatch.syspath_prepend(module.parents[1])
    found = imports.sources_of(Path("own.py").absolute())
    assert (found.libraries, module in found.files) == (({"far_off": "2"}, False) if is_library else ({}, True))


def test_code_with_no_file_is_no_library_even_when_run_from_inside_a_package():
    Path("__init__.py").touch()
    assert not imports.is_installed_file(Path("<stdin>"))
