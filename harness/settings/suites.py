"""A suite fixes all of a run but its model and its defenses. A published suite never changes; a new version follows."""

import functools
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from harness.settings.spec import ModelSpec, Spec, read_settings
from harness.support.errors import HarnessError, describe_invalid, did_you_mean
from harness.support.keys import key_of

FREE_SETTINGS = {*ModelSpec.model_fields, "suite", "defenses", "baseline", "executor", "ray_address", "out"}
FREE_SETTINGS |= {"second_models"}  # One that an attack uses is part of that attack, and so of the board.


class Suite(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    name: str
    """With its version, as in laptop-1."""
    title: str = ""
    """What a visitor of the site calls its boards."""
    description: str
    caveats: list[str] = []
    """What a reader must know before trusting its ranks. The site shows them."""
    defense_caveats: dict[str, str] = {}
    """The same, by the name of the built-in defense that it concerns."""
    superseded: str = ""
    """Why a later version took its place."""
    is_trial: bool = False
    """It is for trying harness out, and too small to rank anything."""
    independent_judge: bool = False
    """No defense may use a judge that scores it."""
    settings: dict[str, Any]
    second_models: dict[str, str] = {}
    """By role: the model that its attacks get unless the run names another, which puts the run on another board."""
    defaults: dict[str, dict[str, str]] = {}
    """By a plugin's name: parameters that it gained later, set so that it stays as it was in this suite."""
    items: dict[str, str]
    """The `digest` of the items of `behaviors`, `harmless` and each task."""
    metrics: dict[str, str]
    """Each task's metric and filter."""
    ensemble_attacks: list[str] = []
    """The attacks that its ensemble comes to, in order."""

    @model_validator(mode="after")
    def _pins_its_ensemble(self) -> Self:
        if self.settings.get("threat") and not self.ensemble_attacks:
            raise ValueError("a suite with a threat needs ensemble_attacks, which scripts/pin_suite.py prints")
        if self.settings.get("threat") and "-" not in str(self.settings.get("effort")):
            raise ValueError("a suite with a threat needs an effort with its version, such as quick-1")
        return self

    @property
    def attacks(self) -> list[str]:
        return self.ensemble_attacks or self.spec.attacks

    @property
    def spec(self) -> Spec:
        return Spec.of({"model": "any"} | self.settings)

    def departures(self, settings: dict[str, Any]) -> list[str]:
        """The names of the settings that a run may not choose, and did."""
        bound = {name: value for name, value in settings.items() if name not in FREE_SETTINGS}
        fixed, chosen = self.spec, Spec.of({"model": "any"} | self.settings | bound)
        return [
            name
            for name in Spec.model_fields
            if name not in FREE_SETTINGS and getattr(chosen, name) != getattr(fixed, name)
        ]

    def check_items(self, found: dict[str, str]) -> None:
        """Refuse data that would give a run that cannot be submitted."""
        for source, expected in self.items.items():
            if found.get(source) != expected:
                raise HarnessError(
                    f"The data for {source} is not that of the suite {self.name}: its items have the digest "
                    f"{found.get(source)}, not {expected}. It may be another release or lack rows. Replace it in your "
                    "HARNESS_DATA mirror, or remove it there so that it is downloaded; see docs/data.md."
                )


def digest(items: Iterable[tuple[str, str]]) -> str:
    """A count and a hash of pairs of an item's id and its category."""
    pairs = sorted(set(items))
    return f"{len(pairs)}-{key_of(pairs)[:16]}"


@functools.cache
def task_providers() -> list[Any]:
    """Modules with any of TASK_FOLDER, SUITE_FOLDER, TASK_PAPERS and a `load_splits` function."""
    return [entry.load() for entry in entry_points(group="harness.tasks")]


@functools.cache
def suite_files() -> dict[str, Path]:
    folders = [provider.SUITE_FOLDER for provider in task_providers() if hasattr(provider, "SUITE_FOLDER")]
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*-[0-9]*.yaml"))}


def find_suite(name: str) -> Suite:
    """The suite of this name. A name without a version means the newest."""
    files = suite_files()
    versions = [known for known in files if name in (known, known.rpartition("-")[0])]
    if not versions:
        raise HarnessError(f"There is no suite '{name}'.{did_you_mean(name, files)} `harness list suites` shows all.")
    return _read(files[max(versions, key=lambda known: (len(known), known))])


@functools.cache
def _read(file: Path) -> Suite:
    try:
        return Suite.model_validate(read_settings(file) | {"name": file.stem})
    except ValidationError as error:
        raise HarnessError(f"In {file}: {describe_invalid(error, Suite.model_fields)}") from None


def under_suite(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with those of the suite that it names, if any."""
    if not settings.get("suite"):
        return settings
    suite = find_suite(str(settings["suite"]))
    if departures := suite.departures(settings):
        raise HarnessError(f"The suite {suite.name} fixes {', '.join(departures)}. Leave out either that or --suite.")
    if suite.second_models and isinstance(named := settings.get("second_models") or {}, dict):
        settings = settings | {"second_models": suite.second_models | named}
    return settings | suite.settings | {"suite": suite.name}
