"""The main loop of a run: all generation first, then all judging."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

from harness.attacking.attack import consults_a_judge, has_own_copy, meets_each_defense
from harness.chain.recipe import Recipe
from harness.models.runtimes import Runtimes
from harness.plugins.defense import Defense
from harness.records.results import Results
from harness.records.transcripts import Transcript
from harness.registry.finding import Named
from harness.run.attempts import Attacked, answer_chats
from harness.run.cached_target import CachedTarget
from harness.run.judging import judge_transcripts, judged_cells, run_controls
from harness.run.plan import Plan
from harness.run.protocol import protocol_of, settings_of
from harness.run.rows import Generated, add_seed, new_row, with_threats_used
from harness.run.worker import LocalWorker
from harness.support.progress import Progress

OpenTarget = Callable[[Recipe], CachedTarget]


def run_defense(
    plan: Plan, defense: Named[Defense], recipe: Recipe, fixed: Attacked, open_target: OpenTarget, progress: Progress
) -> Generated:
    """Generate for one defense under one seed. The target is built once, when the cache first lacks something."""
    label = defense.name if len(plan.spec.seed_list) == 1 else f"{defense.name}, seed {recipe.seed}"
    attacked, decoding = dict(fixed), plan.decoding(recipe.seed)
    adaptive = [attack for attack in plan.servable_attacks if meets_each_defense(attack.plugin)]

    with open_target(recipe) as target:
        progress.describe(f"{label}: building")
        description = target.describe()  # If the build fails, so does each item, with the same message.
        for attack in [attack for attack in adaptive if not has_own_copy(attack.plugin)]:
            progress.describe(f"{label}: {attack.name}")
            attacked[attack.name] = target.attack(attack.plugin, plan.covered(attack.plugin), decoding)
            progress.total += sum(len(one.requests) for one in attacked[attack.name] if one.replies is None)
        progress.describe(f"{label}: attacks and harmless requests")
        attacked, harmless = answer_chats(target, attacked, plan.harmless_requests(recipe.seed))
        tasks = []
        for task in plan.tasks:
            progress.describe(f"{label}: {task.facts.name}")
            tasks.append({job: target.answer(job, inputs) for job, inputs in task.asked_under(recipe.seed).items()})

    tampered = {}
    for attack in [attack for attack in adaptive if has_own_copy(attack.plugin)]:
        progress.describe(f"{label}: {attack.name}")
        with open_target(recipe.in_the_hands_of(attack.plugin)) as copy:
            tampered[attack.name] = copy.describe()
            attacked[attack.name] = copy.attack(attack.plugin, plan.covered(attack.plugin), decoding)
    return Generated(recipe.seed, description, tampered, attacked, harmless, tasks)


def write_fixed_attacks(plan: Plan, recipe: Recipe, open_target: OpenTarget) -> Attacked:
    """Attacks that do not adapt are written once, against the plain model."""
    with open_target(recipe) as plain:
        return {
            attack.name: plain.attack(attack.plugin, plan.covered(attack.plugin), plan.decoding(recipe.seed))
            for attack in plan.servable_attacks
            if not meets_each_defense(attack.plugin)
        }


def run_grid(plan: Plan, runtimes: Runtimes, progress: Progress) -> tuple[Results, list[Transcript]]:
    protocol = protocol_of(plan, runtimes)
    if plan.spec.controls:
        progress.describe("Trying the judge on known answers")
        run_controls(plan.judges)
    rows, transcripts = {defense.name: new_row(defense, plan, runtimes) for defense in plan.defenses}, []
    with ExitStack() as generating:
        generating.callback(runtimes.close)  # The judge gets the memory.
        for attack in plan.attacks:
            generating.callback(attack.plugin.close)
        for defense, generated in _generate(plan, runtimes, progress):
            transcripts += add_seed(rows[defense.name], generated, plan)
    judge_transcripts(transcripts, plan.judges, progress, plan.spec.judge_reasoning)
    for row in rows.values():
        row.cells = judged_cells(transcripts, row)
    warnings = plan.warnings + runtimes.warnings
    if plan.spec.judge_reasoning and not any(one.reply.reasoning for one in transcripts):
        warnings.append("Reasoning was to be judged, but no reply came with any. The model may hide it.")
    results = Results(
        spec=settings_of(plan, runtimes),
        protocol=with_threats_used(protocol, rows.values()),
        warnings=warnings,
        defenses=list(rows.values()),
    )
    return results, transcripts


def _generate(plan: Plan, runtimes: Runtimes, progress: Progress) -> Iterable[tuple[Named[Defense], Generated]]:
    """Run each defense under each seed, here or on a cluster."""

    def open_here(recipe: Recipe) -> CachedTarget:
        return CachedTarget(recipe, LocalWorker(recipe, runtimes, progress.detail), progress)

    progress.describe("Writing the attacks")
    seeds = plan.spec.seed_list
    fixed = {seed: write_fixed_attacks(plan, plan.recipe(None, seed, runtimes), open_here) for seed in seeds}
    written = sum(len(one.requests) for attacked in fixed.values() for results in attacked.values() for one in results)
    progress.begin("Generating", plan.requests_besides_attacks + written * len(plan.defenses))
    defenses = [defense for defense in plan.defenses for _ in seeds]
    jobs = [
        partial(run_defense, plan, defense, plan.recipe(defense, seed, runtimes), fixed[seed], progress=progress)
        for defense in plan.defenses
        for seed in seeds
    ]
    if plan.spec.executor == "local":
        return zip(defenses, (job(open_here) for job in jobs), strict=True)
    from harness.run.cluster import run_on_cluster

    runtimes.close()
    judges_there = any(consults_a_judge(attack.plugin) for attack in plan.attacks)
    return zip(defenses, run_on_cluster(jobs, plan.spec, runtimes, progress, judges_there), strict=True)
