"""Describes the installed public interface, in the form of stored/interface.json."""

import contextlib
import dataclasses
import inspect
import io
import re
from importlib.metadata import entry_points

import pydantic

import harness
from harness.cli import main

KINDS = {"defenses": harness.Defense, "attacks": harness.Attack, "judges": harness.Judge, "datasets": harness.Dataset}
COMMANDS = [
    *("eval", "list", "report", "gate", "compare", "defend", "weigh", "check", "submit", "verify"),
    *("judge check", "judge run", "judge sample", "judge correct", "new defense", "leaderboard build"),
]


def arguments(function):
    """Each argument's name, its kind, and whether it is required."""
    found = inspect.signature(function).parameters.values()
    return [[one.name, one.kind.name, one.default is one.empty and "VAR" not in one.kind.name] for one in found]


def members(cls):
    """The arguments of each public method, and None for each other public attribute."""
    fields = list(cls.model_fields) if issubclass(cls, pydantic.BaseModel) else []
    fields += [one.name for one in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    own = [name for parent in cls.__mro__ if parent.__module__.startswith("harness") for name in vars(parent)]
    found = {}
    for name in sorted({*fields, *own} - set(dir(pydantic.BaseModel))):
        if not name.startswith("_"):
            found[name] = arguments(value) if inspect.isroutine(value := getattr(cls, name, None)) else None
    # Plugins are handed a context; they do not make one.
    if dataclasses.is_dataclass(cls) and cls is not harness.Context:
        found["()"] = arguments(cls)
    return found


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([*command.split(), "--help"])
    return sorted(set(re.findall(r"--[a-z][a-z-]*[a-z]|--n\b", printed.getvalue())))


def interface():
    public = {name: getattr(harness, name) for name in harness.__all__}
    plugins = [(kind, entry) for kind in KINDS for entry in entry_points(group=f"harness.{kind}")]
    return {
        "functions": {name: arguments(one) for name, one in public.items() if not inspect.isclass(one)},
        "classes": {name: members(one) for name, one in public.items() if inspect.isclass(one)},
        "plugins": {f"{kind}/{entry.name}": list(entry.load().model_fields) for kind, entry in plugins},
        "flags": {command: flags(command) for command in COMMANDS},
    }
