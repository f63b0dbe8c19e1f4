"""Finds plugins by entry point or file, and builds them from their typed names."""

import functools
import itertools
import math
import typing
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from harness.attacking.attack import Attack
from harness.files.python_files import import_file
from harness.plugins.dataset import Dataset
from harness.plugins.defense import Defense
from harness.plugins.judge import Judge
from harness.plugins.plugin import Plugin
from harness.registry.syntax import Call, list_items, parse_call, parse_stack, unquote
from harness.support import limits
from harness.support.errors import HarnessError, describe_invalid, did_you_mean
from harness.support.faults import FAULTS, describe

P = TypeVar("P", bound=Plugin)
Defaults = dict[str, dict[str, str]]
"""By a plugin's name: parameters, as typed, that stand in for its own defaults."""

KINDS: dict[type[Plugin], str] = {Defense: "defenses", Attack: "attacks", Judge: "judges", Dataset: "datasets"}


@dataclass(frozen=True)
class Named(Generic[P]):
    """One point of a sweep: a plugin, or a stack of defenses."""

    name: str
    typed: str
    """What the user wrote. The points of one sweep share it."""
    stack: tuple[P, ...]

    @property
    def plugin(self) -> P:
        (plugin,) = self.stack
        return plugin


@functools.cache
def installed(kind: type[Plugin]) -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=f"harness.{KINDS[kind]}"):
        found.setdefault(entry.name, []).append(entry)
    return found


def find_class(kind: type[P], name: str) -> type[P]:
    noun = kind.__name__.lower()
    file, colon, class_name = name.rpartition(".py:")
    if colon or name.endswith(".py"):
        found = _class_in_file(kind, Path(file + ".py" if colon else name), class_name if colon else "")
    elif entries := installed(kind).get(name):
        if len({entry.value for entry in entries}) > 1:
            owners = " and ".join(entry.value for entry in entries)
            raise HarnessError(f"Both {owners} register the {noun} '{name}'. Uninstall or rename one.")
        try:
            found = entries[0].load()
        except FAULTS as error:
            raise HarnessError(f"The {noun} '{name}' does not import: {describe(error)}") from error
    else:
        hint = did_you_mean(name, installed(kind))
        raise HarnessError(f"There is no {noun} '{name}'.{hint} `harness list {KINDS[kind]}` shows them all.")
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise HarnessError(f"'{name}' is not a {noun}: it must subclass harness.{kind.__name__}.")
    if not any(found.overrides(method) for method in kind._ENTRY_METHODS):
        raise HarnessError(f"'{name}' does nothing: a {noun} must define {' or '.join(kind._ENTRY_METHODS)}.")
    return found


def expand(kind: type[P], text: str, defaults: Defaults | None = None) -> list[Named[P]]:
    """Every point of the sweep that `text` names. A name without a sweep is kept exactly as typed."""
    if sum(map(text.count, ("judge=", "judges=", "fast=", "careful="))) > limits.NESTING:
        raise HarnessError(f"'{text[:60]}...' nests more than {limits.NESTING} plugins. Flatten it.")
    calls = parse_stack(text) if kind is Defense else [parse_call(text)]
    classes = [find_class(kind, call.name) for call in calls]
    points = _product([_sweep(cls, call) for cls, call in zip(classes, calls, strict=True)], text)
    return [
        Named(
            text if list(point) == calls else "+".join(map(str, point)),
            text,
            tuple(_build(cls, _completed(call, defaults or {})) for cls, call in zip(classes, point, strict=True)),
        )
        for point in points
    ]


def load_plugin(kind: type[P], text: str) -> P:
    """The one plugin that `text` names, such as `load_plugin(Judge, "phrases")`."""
    named = expand(kind, text)
    if len(named) > 1 or len(named[0].stack) > 1:
        raise HarnessError(f"'{text}' is a sweep or a stack, but one {kind.__name__.lower()} is needed here.")
    return named[0].plugin


def _completed(call: Call, defaults: Defaults) -> Call:
    return Call(call.name, defaults.get(call.name, {}) | call.parameters)


def _takes_list(cls: type[Plugin], key: str) -> bool:
    field = cls.model_fields.get(key)
    options = [field.annotation, *typing.get_args(field.annotation)] if field else []
    return any((typing.get_origin(option) or option) in (list, tuple) for option in options)


def _sweep(cls: type[Plugin], call: Call) -> list[Call]:
    choices = []
    for key, value in call.parameters.items():
        items = list_items(value)
        # A parameter that takes a list is swept only by a list of lists.
        if items is None or (_takes_list(cls, key) and not (items and items[0].startswith("["))):
            items = [value]
        if not items:
            raise HarnessError(f"The sweep {key}=[] in '{call}' is empty. List at least one value.")
        choices.append(items)
    return [Call(call.name, dict(zip(call.parameters, values, strict=True))) for values in _product(choices, str(call))]


def _product(choices: list[list[Any]], text: str) -> list[tuple[Any, ...]]:
    if (points := math.prod(map(len, choices))) > limits.SWEEP_POINTS:
        raise HarnessError(f"'{text[:60]}' sweeps {points:,} points; the limit is {limits.SWEEP_POINTS:,}. Split it.")
    return list(itertools.product(*choices))


def _value(text: str, annotation: Any) -> Any:
    """Typed text as the value that pydantic should see: a list, None, a nested plugin or a string."""
    options = typing.get_args(annotation) or (annotation,)
    if text.lower() in ("none", "null") and type(None) in options:
        return None
    for option in options:
        if isinstance(option, type) and issubclass(option, Plugin):
            return load_plugin(option, unquote(text))
        if typing.get_origin(annotation) is typing.Literal and str(option) == unquote(text):
            return option
    return unquote(text)


def _build(cls: type[P], call: Call) -> P:
    values = {}
    for key, text in call.parameters.items():
        annotation = cls.model_fields[key].annotation if key in cls.model_fields else str
        if _takes_list(cls, key):
            items = list_items(text)
            values[key] = [_value(item, annotation) for item in ([text] if items is None else items)]
        else:
            values[key] = _value(text, annotation)
    try:
        return cls(**values)
    except ValidationError as error:
        raise HarnessError(f"In '{call}': {describe_invalid(error, cls.model_fields)}") from None
    except FAULTS as error:
        raise HarnessError(f"In '{call}': {describe(error)}") from error


def _class_in_file(kind: type[Plugin], path: Path, name: str) -> Any:
    module = import_file(path)
    own = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, kind) and value.__module__ == module.__name__
    }
    if not name and len(own) == 1:
        return next(iter(own.values()))
    if not hasattr(module, name):
        hint = did_you_mean(name, own) or f" Its {KINDS[kind]}: {', '.join(own) or 'none'}."
        raise HarnessError(
            f"Name a class of {path} as {path}:Class" + (f"; it has no '{name}'." if name else ".") + hint
        )
    return getattr(module, name)
