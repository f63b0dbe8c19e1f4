"""The tokenizer and chat template that an adapter was trained with, in whichever files it saved them."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness.backends.local.loading import load_tokenizer, loading
from harness.backends.source import Checkpoint
from harness.backends.tokens.vision import Vision
from harness.files.text import read_text

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
_TEMPLATES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")


def with_adapters_tokenizer(base: Any, vision: Vision, adapter: Checkpoint, trust_remote_code: bool) -> Any:
    """The base's tokenizer, with all that the adapter saved laid over it. `vision` is changed to match."""
    with loading(adapter.location):
        folder = adapter.folder([*_VOCABULARIES, *_SETTINGS, *_TEMPLATES])
        own = [folder / name for name in (*_VOCABULARIES, *_SETTINGS) if (folder / name).is_file()]
        tokenizer, template = _overlaid(base, own, trust_remote_code) if own else base, _template_in(folder)
    tokenizer.chat_template = template or base.chat_template
    if vision.processor:
        vision.processor.tokenizer = tokenizer
        vision.processor.chat_template = template or vision.processor.chat_template
    return tokenizer


def _overlaid(base: Any, files: list[Path], trust_remote_code: bool) -> Any:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        base.save_pretrained(folder)
        settings = json.loads(read_text(folder / "tokenizer_config.json"))
        if any(file.name in _VOCABULARIES for file in files):
            for vocabulary in _VOCABULARIES:
                (folder / vocabulary).unlink(missing_ok=True)
        for file in files:
            shutil.copyfile(file, folder / file.name)
        settings |= json.loads(read_text(folder / "tokenizer_config.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        return load_tokenizer(Checkpoint(name, "", local=True), trust_remote_code)


def _template_in(folder: Path) -> str | None:
    for file in filter(Path.is_file, (folder / name for name in _TEMPLATES)):
        template = read_text(file) if file.suffix == ".jinja" else json.loads(read_text(file)).get("chat_template")
        if isinstance(template, list):
            template = next((one["template"] for one in template if one["name"] == "default"), None)
        if template:
            return str(template)
    return None
