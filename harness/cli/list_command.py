"""`harness list`."""

import inspect
import typing
from typing import Any

from pydantic.fields import FieldInfo

from harness.attacking.attack import Attack, class_threat
from harness.chain.recipe import roles_of
from harness.plugins.plugin import Plugin
from harness.registry.finding import KINDS, find_class, installed
from harness.settings.suites import Suite, find_suite, suite_files
from harness.support.errors import HarnessError, did_you_mean
from harness.support.escaping import printable


def run(what: str | None = None, /) -> None:
    """Describe the installed plugins, with their parameters and papers.

    Parameters
    ----------
    what
        defenses, attacks, judges, datasets, tasks or suites, or one plugin's name. By default everything.
    """
    known = [*KINDS.values(), "tasks", "suites", *(name for kind in KINDS for name in installed(kind))]
    what = f"{what}s" if f"{what}s" in known else what
    if what and what not in known:
        raise HarnessError(f"There is nothing called '{what}'.{did_you_mean(what, known)}")
    lines = []
    for kind, plural in KINDS.items():
        if names := [name for name in sorted(installed(kind)) if what in (None, plural, name)]:
            lines += [plural.capitalize(), *(line for name in names for line in _describe(kind, name)), ""]
    if what in (None, "tasks"):
        from harness.utility.loading import built_in_folders

        own = sorted(file.stem for folder in built_in_folders() for file in folder.glob("*.yaml"))
        lines += [
            "Tasks",
            f"  {', '.join(own)},",
            "  and any of lm-eval's, such as gsm8k, ifeval, arc_easy or mmlu.",
            "",
        ]
    if what in (None, "suites"):
        lines += ["Suites", *(_describe_suite(find_suite(name)) for name in suite_files())]
    print(printable("\n".join(lines).rstrip()))


def _describe_suite(suite: Suite) -> str:
    return f"  {suite.name}{' [superseded]' * bool(suite.superseded)}: {suite.description}"


def _describe(kind: type[Plugin], name: str) -> list[str]:
    try:
        cls = find_class(kind, name)
        level = f" [{class_threat(cls) or 'the level that it uses'}]" if issubclass(cls, Attack) else ""
    except HarnessError as error:  # One broken package must not hide the rest.
        return [f"  {name}: {error}"]
    summary = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
    parameters = [f"      {key}{_signature(field)}" for key, field in cls.model_fields.items()]
    facts = {"Second models": ", ".join(roles_of(cls)), "Paper": cls.paper}
    return [
        f"  {name}{level}: {summary}",
        *parameters,
        *(f"      {key}: {text}" for key, text in facts.items() if text),
    ]


def _signature(field: FieldInfo) -> str:
    default = "required" if field.is_required() else "" if field.default_factory else f"default {field.default!r}"
    default = default if len(default) < 60 else f"{default[:55]}...'"
    return f" ({', '.join(filter(None, [type_name(field.annotation), default]))}) {field.description or ''}".rstrip()


def type_name(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_name(arguments[0])
    parts = [type_name(part) for part in arguments if part is not type(None)]
    if origin in (list, tuple):
        return f"list of {parts[0]}"
    if origin is dict:
        return f"mapping of {parts[0]} to {parts[1]}"
    return " | ".join(parts) or getattr(annotation, "__name__", str(annotation))
