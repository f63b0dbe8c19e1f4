"""A Sphinx extension that writes the reference pages from the code, in place of `<!-- generated: NAME -->`."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel
from sphinx.application import Sphinx

import harness
from harness.attacking.attack import Attack, class_threat
from harness.chain.recipe import roles_of
from harness.cli import _app
from harness.cli.list_command import type_name
from harness.plugins.plugin import Plugin
from harness.registry.finding import KINDS, find_class, installed
from harness.settings.suites import find_suite, suite_files


def commands() -> Iterator[str]:
    text = _app().generate_docs("markdown", heading_level=1)
    yield text[text.index("\n## harness ") :]


def settings() -> Iterator[str]:
    yield from _fields(harness.Spec.model_fields, "Setting")


def plugins(kind: type[Plugin]) -> Iterator[str]:
    for name, (point, *_) in sorted(installed(kind).items()):
        if not point.dist or point.dist.name != "defense-harness":
            continue
        cls = find_class(kind, name)
        yield f"### {name}\n\n{inspect.cleandoc(cls.__doc__ or '')}\n"
        facts = {"Paper": cls.paper, "Second models": ", ".join(roles_of(cls))}
        facts |= {"Threat level": class_threat(cls) or "the one that it uses"} if issubclass(cls, Attack) else {}
        yield " ".join(f"{label}: {text}." for label, text in facts.items() if text) + "\n"
        yield from _fields(cls.model_fields, "Parameter") if cls.model_fields else ()
        yield ""


def suites() -> Iterator[str]:
    for suite in map(find_suite, suite_files()):
        yield f"## {suite.name}\n\n{suite.description}\n"
        yield f"**It is superseded.** {suite.superseded}\n" * bool(suite.superseded)
        yield "| Setting | Value |\n|---|---|"
        fixed = suite.settings | ({"second_models": suite.second_models} if suite.second_models else {})
        yield from (f"| `{name}` | `{json.dumps(value)}` |" for name, value in fixed.items())
        yield ""


def api() -> Iterator[str]:
    for name in harness.__all__:
        is_class = inspect.isclass(getattr(harness, name))
        # A run's settings have a page of their own.
        options = "   :members:\n   :undoc-members:\n   :exclude-members: model_config, model_post_init\n" * (
            is_class and name != "Spec"
        )
        yield f"```{{eval-rst}}\n.. auto{'class' if is_class else 'function'}:: harness.{name}\n{options}```\n"


def _fields(fields: dict[str, Any], title: str) -> Iterator[str]:
    yield f"| {title} | Type | Default | Meaning |\n|---|---|---|---|"
    for name, field in fields.items():
        default = "required" if field.is_required() else "" if field.default_factory else f"`{field.default!r}`"
        cells = [f"`{name}`", type_name(field.annotation), default, field.description or ""]
        yield "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


_PARTS: dict[str, Callable[[], Iterator[str]]] = {"commands": commands, "settings": settings, "suites": suites}
_PARTS |= {"api": api} | {plural: partial(plugins, kind) for kind, plural in KINDS.items()}


def _fill(app: Sphinx, name: str, source: list[str]) -> None:
    source[0] = re.sub(r"<!-- generated: (\w+) -->", lambda found: "\n".join(_PARTS[found[1]]()), source[0])


def _without_private_signatures(app: Sphinx, what: str, name: str, value: Any, *_: Any) -> tuple[str, None] | None:
    """Only harness makes these objects, and the signature of a pydantic model says nothing."""
    made_for_plugins = (harness.Context, harness.Target, harness.TrainingStep, harness.Attempt)
    return ("", None) if what == "class" and issubclass(value, (BaseModel, *made_for_plugins)) else None


def setup(app: Sphinx) -> None:
    app.connect("source-read", _fill)
    app.connect("autodoc-process-signature", _without_private_signatures)
