"""`--dry-run`: the cells of a plan, and how much of each is in the cache."""

from typing import Any

from harness.attacking.attack import has_own_copy, meets_each_defense
from harness.attacking.execution import AttackResult
from harness.chain.answering import Job, answer_keys
from harness.chain.recipe import Recipe
from harness.models.runtimes import Runtimes
from harness.report.tables import Table
from harness.run.cached_target import attack_keys
from harness.run.plan import Plan
from harness.support.store import user_store


def forecast(plan: Plan, runtimes: Runtimes) -> Table:
    counts = [
        (defense.name, seed, cell, total, stored)
        for defense in plan.defenses
        for seed in plan.spec.seed_list
        for cell, total, stored in _cells(plan, plan.recipe(defense, seed, runtimes), plan.recipe(None, seed, runtimes))
    ]
    rows = [
        [defense, str(seed), cell, str(total), str(stored), str(total - stored)]
        for defense, seed, cell, total, stored in counts
    ]
    total, stored = sum(count[3] for count in counts), sum(count[4] for count in counts)
    note = (
        f"{len(counts)} cells, {total:,} requests: {stored:,} cached, {total - stored:,} to do. Calibration and a "
        "guard's extra calls come on top; a guard that passes a request on unchanged reuses the model's reply."
    )
    return Table("Dry run", ["Defense", "Seed", "Cell", "Requests", "Cached", "To do"], rows, note)


def _cells(plan: Plan, recipe: Recipe, undefended: Recipe) -> list[tuple[str, int, int]]:
    """Each cell's name, its requests, and how many are cached. An attack that has not run counts one per behaviour."""

    def count(name: str, asked: dict[Job, list[Any]], answered: int = 0, unwritten: int = 0) -> tuple[str, int, int]:
        stored = sum(user_store().has(key) for job, inputs in asked.items() for key in answer_keys(recipe, job, inputs))
        return name, sum(map(len, asked.values())) + answered + unwritten, stored + answered

    cells = []
    for attack in plan.servable_attacks:
        plugin = attack.plugin
        met = recipe if meets_each_defense(plugin) else undefended
        if has_own_copy(plugin):
            met = recipe.in_the_hands_of(plugin)
        keys = attack_keys(met, plugin, plan.covered(plugin), plan.decoding(recipe.seed))
        results = [result for key in keys if (result := user_store().get(key, AttackResult))]
        unsent = [request for result in results if result.replies is None for request in result.requests]
        answered = sum(len(result.replies or []) for result in results)
        cells.append(count(f"attack {attack.name}", {"generate": unsent}, answered, len(keys) - len(results)))
    cells.append(count(f"harmless {plan.harmless.name}", {"generate": plan.harmless_requests(recipe.seed)}))
    return cells + [count(f"task {task.facts.name}", task.asked_under(recipe.seed)) for task in plan.tasks]
