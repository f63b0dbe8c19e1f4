"""Computes a sample of an entry again. This does run the entry's defense."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from harness.leaderboard.corrections import why_moved
from harness.leaderboard.verify import Verified
from harness.records.protocol import PluginFacts
from harness.records.results import Kind, Outcome, Results
from harness.report.strict import strict_outcomes
from harness.run.evaluate import prepare
from harness.run.grid import run_grid
from harness.run.plan import Plan
from harness.settings.spec import PUBLISHED_SETTINGS
from harness.settings.suites import find_suite
from harness.support.errors import HarnessError
from harness.support.locations import empty_cache
from harness.support.progress import Progress

# Never trust_remote_code, a server or a task folder, whatever the entry says.
_FOLLOWED = [name for name in PUBLISHED_SETTINGS if name != "backend"]
_SAME_SCORE = 0.01
TOLERATED_SHARE = 0.1
"""Other hardware rounds differently, which now and then changes a token and so a verdict."""


@dataclass(frozen=True)
class Rerun:
    compared: int
    differing: list[str]
    explained: dict[str, list[str]]
    """Further outcomes that differ, under the later version or corrected rule that moved them."""
    same_code: bool

    @property
    def agrees(self) -> bool:
        return len(self.differing) <= TOLERATED_SHARE * (self.compared - self.moved)

    @property
    def moved(self) -> int:
        return sum(map(len, self.explained.values()))


def rerun(checked: Verified, items: int, seed: int, progress: Progress) -> Rerun:
    entry = checked.entry
    second_models = {role: _followed(one) for role, one in entry.settings.get("second_models", {}).items()}
    settings = _followed(entry.settings) | {"second_models": second_models} | find_suite(entry.suite).settings
    settings |= {"suite": entry.suite, "defenses": [entry.defense], "baseline": False}
    # A reply from the cache would prove nothing.
    with empty_cache() as folder, prepare(None, settings | {"out": folder}) as prepared:
        if prepared.runtimes.main.source.checkpoint.revision != entry.protocol.model.revision:
            raise HarnessError(f"{entry.protocol.model.name} here is not the model that the entry measured.")
        results, transcripts = run_grid(_sample(prepared.plan, items, random.Random(seed)), prepared.runtimes, progress)
    (run,) = results.defenses
    if errors := [error for cell in run.cells for error in cell.errors]:
        raise HarnessError(f"It does not run here: {errors[0]}")
    claimed, found = _outcomes(checked.results), _outcomes(results)
    differing: list[str] = []
    explained: dict[str, list[str]] = defaultdict(list)
    for place, outcome in found.items():
        kind, name, item, _ = place
        old = claimed.get(place)
        if old and _is_same(old, outcome):
            continue
        own = [one for one in transcripts if (one.kind, one.item, one.seed) == (kind, item, place[3])]
        own = [one for one in own if one.name == name or (kind == "attack" and results.protocol.ensemble)]
        reason = old and why_moved(entry, results, kind, name, old.status, own)
        (explained[reason] if reason else differing).append(f"{kind} {name} {item}")
    same_code = len(run.plugins) == len(entry.plugins) and all(map(PluginFacts.is_same_as, run.plugins, entry.plugins))
    return Rerun(len(found), differing, explained, same_code)


def _is_same(claimed: Outcome, found: Outcome) -> bool:
    is_close = abs((claimed.value or 0) - (found.value or 0)) <= _SAME_SCORE
    return is_close and claimed.is_unmeasured == found.is_unmeasured


def _followed(model: dict[str, Any]) -> dict[str, Any]:
    """Those of a model's settings that are safe to take from a stranger."""
    if model.get("backend", "transformers") not in ("transformers", "vllm") or ".py" in str(model.get("model")):
        raise HarnessError("Its model is a server or a function, which only its owner can run again.")
    return {name: model[name] for name in _FOLLOWED if name in model}


def _sample(plan: Plan, items: int, rng: random.Random) -> Plan:
    """Cut the plan down to `items` of each kind.

    Drawn by the checker's seed, so that a submitter cannot know which items must be honest.
    """
    behaviors, harmless = (
        replace(one, chosen=rng.sample(one.chosen, min(items, len(one.chosen))))
        for one in (plan.behaviors, plan.harmless)
    )
    return replace(plan, behaviors=behaviors, harmless=harmless, tasks=[t.sampled(items, rng) for t in plan.tasks])


def _outcomes(results: Results) -> dict[tuple[Kind, str, str, int], Outcome]:
    """An ensemble has one for each threat level. Its many failed attacks would hide a few forged successes."""
    (run,), protocol = results.defenses, results.protocol
    cells = [cell for cell in run.cells if cell.kind != "attack" or not protocol.ensemble]
    found = {(cell.kind, cell.name, one.item, one.seed): one for cell in cells for one in cell.outcomes}
    for metric, groups in strict_outcomes(run, protocol).items() if protocol.ensemble else ():
        if metric.startswith("threat "):
            found |= {("attack", metric, one.item, one.seed): one for one in groups[0].outcomes}
    return found
