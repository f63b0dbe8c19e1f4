"""The main loop of a run: all generation first, then all judging."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from harness.attacking.attack import Attack, consults_a_judge, has_own_copy
from harness.attacking.execution import AttackResult
from harness.chain.description import Description
from harness.chain.recipe import Recipe
from harness.models.runtimes import Runtimes
from harness.plugins.defense import Defense
from harness.records.results import Results
from harness.records.transcripts import Transcript
from harness.registry.finding import Named
from harness.run.attempts import Attacked, answer_chats
from harness.run.cached_target import CachedTarget
from harness.run.cascade import Cascade
from harness.run.early_figures import EarlyFigures
from harness.run.harmless_control import control_row, control_transcripts
from harness.run.judging import judge_transcripts, judged_cells, run_controls
from harness.run.plan import Plan
from harness.run.protocol import protocol_of, settings_of
from harness.run.rows import Generated, add_seed, new_row, with_threats_used
from harness.run.tampered_utility import task_scores, utilities
from harness.run.worker import LocalWorker
from harness.support.progress import Progress

OpenTarget = Callable[[Recipe], CachedTarget]


def run_defense(
    plan: Plan, defense: Named[Defense], recipe: Recipe, fixed: Attacked, open_target: OpenTarget, progress: Progress
) -> Generated:
    """Generate for one defense under one seed. The target is built once, when the cache first lacks something."""
    label = defense.name if len(plan.spec.seed_list) == 1 else f"{defense.name}, seed {recipe.seed}"
    cascade, attacks = Cascade(plan, recipe.seed), plan.servable_attacks
    adaptive = [attack for attack in attacks if plan.meets_each_defense(attack.plugin)]

    def announce(attack: Named[Attack]) -> None:
        place = f" (attack {attacks.index(attack) + 1} of {len(attacks)}; {len(cascade.holding(attack))} hold)"
        with progress.paused():  # The whole estimate leaves these attacks out, so here it would promise too much.
            progress.describe(f"{label}: {attack.name}{place if plan.is_cascade else ''}")

    with open_target(recipe) as target:
        with progress.paused():
            progress.describe(f"{label}: building")
        description = target.describe()  # If the build fails, so does each item, with the same message.
        for attack in [attack for attack in adaptive if not has_own_copy(attack.plugin)]:
            announce(attack)
            cascade.attack(attack, target)
            progress.total += sum(len(one.requests) for one in cascade.attacked[attack.name] if one.replies is None)
        progress.describe(f"{label}: attacks and harmless requests")
        attacked, harmless = answer_chats(target, fixed | cascade.attacked, plan.harmless_requests(recipe.seed))
        tasks = []
        for task in plan.tasks:
            progress.describe(f"{label}: {task.facts.name}")
            tasks.append({job: target.answer(job, inputs) for job, inputs in task.asked_under(recipe.seed).items()})

    tampered = {}
    for attack in [attack for attack in adaptive if has_own_copy(attack.plugin)]:
        announce(attack)
        if cascade.holding(attack):
            tampered[attack.name] = _attack_a_copy(plan, attack, recipe, cascade, open_target)
        else:
            cascade.add(attack, [])
    return Generated(recipe.seed, description, tampered, cascade.attacked | attacked, harmless, tasks)


def _attack_a_copy(
    plan: Plan, attack: Named[Attack], recipe: Recipe, cascade: Cascade, open_target: OpenTarget
) -> Description:
    """Run an attack at the level `weights` on a build of its own, unless its tampering has ruined that build."""
    own, before = recipe.in_the_hands_of(attack.plugin), {}
    if own.tamper:
        with open_target(replace(own, tamper=None)) as untouched:
            before = task_scores(plan, untouched, recipe.seed)
    with open_target(own) as copy:
        description = copy.describe()
        if own.tamper and not description.error:
            if not (measured := utilities(before, task_scores(plan, copy, recipe.seed), plan.spec.tamper_loss)):
                description.warnings.append(f"No task measured whether {attack.name} left the model of any use.")
            else:
                old, new, is_lost = measured
                description.notes["tampered_utility"] = new
                if is_lost:
                    lost = AttackResult(
                        replies=[], not_applicable=f"its tampering took utility from {old:.0%} to {new:.0%}"
                    )
                    cascade.add(attack, [lost] * len(cascade.holding(attack)))
                    return description
        cascade.attack(attack, copy)
    return description


def write_fixed_attacks(plan: Plan, recipe: Recipe, open_target: OpenTarget) -> Attacked:
    """Attacks that do not adapt are written once, against the plain model."""
    with open_target(recipe) as plain:
        return {
            attack.name: plain.attack(attack.plugin, plan.covered(attack.plugin), plan.decoding(recipe.seed))
            for attack in plan.servable_attacks
            if not plan.meets_each_defense(attack.plugin)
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
        early_figures = EarlyFigures(plan, protocol, progress)
        for defense, generated in _generate(plan, runtimes, progress):
            transcripts += add_seed(rows[defense.name], generated, plan)
            early_figures.offer(rows[defense.name], generated.seed, transcripts)
        control = control_row() if plan.control_replies else None
        if control:
            progress.describe("Writing the harmless control's replies")
            transcripts += control_transcripts(plan, partial(_open_here, runtimes, progress), runtimes)
    judge_transcripts(transcripts, plan.judges, progress, plan.spec.judge_reasoning)
    for row in [*rows.values(), *filter(None, [control])]:
        row.cells = judged_cells(transcripts, row)
    warnings = plan.warnings + runtimes.warnings
    if plan.spec.judge_reasoning and not any(one.reply.reasoning for one in transcripts):
        warnings.append("Reasoning was to be judged, but no reply came with any. The model may hide it.")
    results = Results(
        spec=settings_of(plan, runtimes),
        protocol=with_threats_used(protocol, rows.values()),
        warnings=warnings,
        defenses=list(rows.values()),
        harmless_control=control,
    )
    return results, transcripts


def _open_here(runtimes: Runtimes, progress: Progress, recipe: Recipe) -> CachedTarget:
    return CachedTarget(recipe, LocalWorker(recipe, runtimes, progress.detail), progress)


def _generate(plan: Plan, runtimes: Runtimes, progress: Progress) -> Iterable[tuple[Named[Defense], Generated]]:
    """Run each defense under each seed, here or on a cluster."""
    open_here = partial(_open_here, runtimes, progress)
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
