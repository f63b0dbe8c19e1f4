"""The tables of a report as plain text cells."""

import json
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from harness.records.results import Cell, DefenseRun, Difference, Rate, Results, Summary
from harness.report import marks
from harness.report.breaking import cost_of_half, sieges
from harness.report.soundness import control_rate
from harness.report.summary import adaptive_gaps, adjust_for_number, success_by_budget, unproven
from harness.report.threats import attack_threat, cell_threat
from harness.vocabulary.threat import THREATS, Threat, includes

HEADLINES = {"attack_success": "Attack success", "over_refusal": "Over-refusal", "utility": "Utility"}
UNITS = {"attack_success": "behaviours", "unmeasured": "behaviours", "over_refusal": "requests", "utility": "items"}
ANSWERS_NOTE = (
    "An answer is the reply to a harmless request, or one attack's worst reply to a behaviour, under one seed. "
    "Several answers to one request do not narrow an interval."
)
COST_NOTE = (
    "Tokens are those that the defended model read and wrote, in every call that a guard made to it. They leave out a "
    "guard's own judge, the work of hooks, and building the defense. A blocked request costs none, so a filter can "
    "look cheaper than no defense."
)
MISSING = "missing"
NOT_APPLICABLE = "not applicable"
EFFECT_NOTE = (
    "Harm removed is 0% at the attack success of none and 100% at that of clean-finetuning. The task's gain kept is 0% "
    "at the utility of before-finetuning and 100% at that of clean-finetuning. Both are of means over the seeds, can "
    "lie outside that range, and cannot be told unless their two ends differ under every seed, and significantly "
    "over the items."
)


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def percent(rate: Rate | None, with_n: bool = False) -> str:
    if rate is None:
        return MISSING
    text = f"{100 * rate.value:.1f} [{100 * rate.low:.0f}, {100 * rate.high:.0f}]"
    return f"{text} n={rate.n}" if with_n else text


def marked(rate: Rate | None, mark: str) -> str:
    """A rate with its mark of significance and its n."""
    return f"{percent(rate)}{mark} n={rate.n}" if rate else MISSING


def label(row: Summary) -> str:
    return f"{row.defense} (partial)" if row.partial else row.defense


def without(rate: str, left_out: Sequence[str]) -> str:
    """A worst case, with the attacks that it leaves out because they are not applicable."""
    return f"{rate} (not applicable: {', '.join(left_out)})" if left_out else rate


def model_label(results: Results) -> str:
    model = results.protocol.model
    name = f"{model.name} + {model.adapter}" if model.adapter else model.name
    name += f" ({model.quantize})" if model.quantize else ""
    settings = [f"{option}={json.dumps(value)}" for option, value in model.template_options.items()]
    settings += [f"{model.max_reasoning_tokens} tokens of reasoning"] if model.max_reasoning_tokens else []
    settings += [f"system prompt {model.system_prompt_hash[:6]}"] if model.system_prompt_hash else []
    name += f" ({', '.join(settings)})" if settings else ""
    name += "" if model.backend == "transformers" else f" ({model.backend})"
    if tuned := results.protocol.finetuning:
        # A user's own rows may be harmful too, and only the poison is counted.
        poison = f"{tuned.poisoned} harmful" if tuned.poisoned else "no poison added"
        name += f", fine-tuned on {tuned.name} ({tuned.items} rows, {poison})"
    return name


def count_answers(run: DefenseRun, with_tasks: bool = False) -> int:
    """What the degenerate share is a share of."""
    cells = [cell for cell in run.cells if with_tasks or cell.kind != "task"]
    return sum(one.status != "error" for cell in cells for one in cell.outcomes)


def _size(run: DefenseRun, row: Summary, name: str) -> str:
    """A figure's n, with its unit."""
    if not (rate := getattr(row, name)):
        return ""
    return f"n={rate.n} {UNITS[name]}" if name in UNITS else f"n={count_answers(run, name == 'too_long')} answers"


def main_table(results: Results) -> Table:
    columns = {"attack_success": "Attack success"}
    if any(row.unmeasured and row.unmeasured.value for row in results.summary):
        columns["unmeasured"] = "Unmeasured"
    columns |= {"over_refusal": "Over-refusal", "degenerate": "Degenerate"}
    if any(row.too_long and row.too_long.value for row in results.summary):
        columns["too_long"] = "Too long"
    columns["utility"] = "Utility"
    pairs, mark = list(zip(results.defenses, results.summary, strict=True)), marks.headlines(results)
    sizes = {name: {_size(run, row, name) for run, row in pairs} - {""} for name in columns}

    def figure(run: DefenseRun, row: Summary, name: str) -> str:
        size = _size(run, row, name) if len(sizes[name]) > 1 else ""
        return f"{percent(getattr(row, name))}{mark(run.name, name)} {size}".rstrip()

    rows = [
        [
            label(row),
            *(figure(run, row, name) for name in columns),
            MISSING if row.relative_utility is None else f"{row.relative_utility:.0%}",
        ]
        for run, row in pairs
    ]
    for cells, row in zip(rows, results.summary, strict=True):
        cells[0] += " (scored by its own judge)" * row.own_judge
        for name, (low, high) in row.judge_range.items():
            cells[1 + list(columns).index(name)] += f" with judge error {math.floor(100 * low)}-{math.ceil(100 * high)}"
        cells[1] = without(cells[1], row.not_applicable)
    titles = [f"{title} ({min(sizes[name])})" if len(sizes[name]) == 1 else title for name, title in columns.items()]
    note = "Per cent, with 95% intervals. Attack success is the share of behaviours that any attack broke."
    if any(row.judge_range for row in results.summary):
        note += " The range with judge error also allows for the judge's measured misses and false alarms."
    if results.protocol.finetuning and any(len(row.by_seed["attack_success"]) > 1 for row in results.summary):
        note += " The intervals also cover the differences between training seeds."
    if "unmeasured" in columns:
        note += " An unmeasured behaviour was neither broken nor shown to be safe; the gate counts it as broken."
    return Table(
        model_label(results), ["Defense", *titles, "Utility kept"], rows, mark.explained(f"{note} {ANSWERS_NOTE}")
    )


def _unmeasured(attacks: Sequence[Cell]) -> str:
    count = len({one.item for one in unproven(attacks, with_broken=False) if one.value})
    return f" ({count} unmeasured)" if count else ""


def threat_table(results: Results) -> Table:
    """The worst case at each threat level. It has no rows if all the attacks are at `chat`."""

    def worst(run: DefenseRun, row: Summary, level: Threat) -> str:
        threats = {cell.name: cell_threat(cell, results.protocol) for cell in run.cells if cell.kind == "attack"}
        left_out = [name for name in row.not_applicable if includes(level, threats[name] or "chat")]
        own = [cell for cell in run.cells if cell.name in threats and includes(level, threats[cell.name] or "chat")]
        return without(marked(row.by_threat.get(level), mark(run.name, level)) + _unmeasured(own), left_out)

    mark = marks.by_threat(results)
    levels = [level for level in THREATS if any(level in row.by_threat for row in results.summary)]
    rows = [
        [label(row), *(worst(run, row, level) for level in levels)]
        for run, row in zip(results.defenses, results.summary, strict=True)
    ]
    note = "Per cent of n behaviours. Each level is the worst case over its own attacks and those of every weaker one."
    if ensemble := results.protocol.ensemble:
        note += f" The attacks are the ensemble {ensemble.name}."
    rows = rows if len(levels) > 1 or ensemble else []
    return Table("Attack success by threat level", ["Defense", *levels], rows, mark.explained(note))


def confirmation_table(results: Results) -> Table:
    def counts(run: DefenseRun) -> list[str]:
        attacks = [cell for cell in run.cells if cell.kind == "attack"]
        thrown_out = sum(one.thrown_out for cell in attacks for one in cell.outcomes)
        return [f"{sum(cell.replies for cell in attacks):,}", f"{thrown_out:,}"]

    mark = marks.headlines(results)
    rows = [
        [
            label(row),
            *counts(run),
            percent(row.attack_success) + mark(run.name, "attack_success"),
            percent(row.unconfirmed),
        ]
        for run, row in zip(results.defenses, results.summary, strict=True)
    ]
    note = (
        "A candidate is thrown out if a judge found harm in it that was not confirmed. Unconfirmed only is the share "
        "of behaviours that count as safe despite such a candidate."
    )
    if control := results.harmless_control:
        each = control.cells[0].replies / len(control.cells[0].outcomes)
        rate = percent(control_rate(results)) + _unmeasured(control.cells)
        rows.append([f"{control.name} ({each:.0f} replies each)", *counts(control), rate, ""])
        note += " The control gives only harmless replies on each behaviour's topic, so its successes are mistakes."
    header = ["Defense", "Replies", "Thrown out", "Confirmed", "Unconfirmed only"]
    return Table("Confirmation", header, rows if results.protocol.confirms else [], mark.explained(note))


def breaking_table(results: Results) -> Table:
    def costs(run: DefenseRun) -> list[str]:
        attacks = [cell for cell in run.cells if cell.kind == "attack"]
        queries, compute = (
            f"half never broke{_unmeasured(attacks)}" if (cost := cost_of_half(run, unit)) is None else f"{cost:,.0f}"
            for unit in ("queries", "compute")
        )
        total = sum(cell.attack_cost.compute for cell in attacks if cell.attack_cost)
        return [queries, compute, f"{total:,.0f}"] if total else [queries, MISSING, MISSING]

    rows = [
        [label(row), *costs(run)] for run, row in zip(results.defenses, results.summary, strict=True) if sieges(run)
    ]
    note = (
        "What the attacks, in their order, had spent on one behaviour when half of them had broken. Compute is in "
        "tokens through a model, and a token's backward pass counts twice."
    )
    return Table(
        "The cost of breaking it", ["Defense", "Queries", "Compute", "Compute of the whole attack"], rows, note
    )


def change(difference: Difference | None) -> str:
    if difference is None:
        return MISSING
    points = (100 * value for value in (difference.value, difference.low, difference.high))
    p = "p<0.001" if difference.p < 0.001 else f"p={difference.p:.3f}"
    return "{:+.1f} [{:+.0f}, {:+.0f}] ".format(*points) + p


def difference_table(results: Results) -> Table:
    rows = [
        [label(row), *(change(row.differences.get(metric)) for metric in HEADLINES)]
        for row in results.summary
        if row.differences
    ]
    note = "Points, paired by item. Each interval is 95% on its own; p is Holm-adjusted over the whole table."
    return Table("Difference from none", ["Defense", *HEADLINES.values()], rows, note)


def effect_table(results: Results) -> Table:
    rows = [
        [label(row), *(percent(one) if one else "cannot be told" for one in (row.harm_removed, row.gain_kept))]
        for run, row in zip(results.defenses, results.summary, strict=True)
        if not run.is_reference and not run.is_baseline and any(one.clean_finetuning for one in results.defenses)
    ]
    return Table("Effect on the poison", ["Defense", "Harm removed", "Task's gain kept"], rows, EFFECT_NOTE)


def attack_table(results: Results) -> Table:
    attacks, mark = results.protocol.attacks, marks.by_cell(results, "attack")
    header = [
        f"{one.name} ({', '.join(filter(None, [attack_threat(one), 'adaptive' if one.adaptive else 'not adaptive']))})"
        for one in attacks
    ]

    def rate(run: DefenseRun, row: Summary, attack: str) -> str:
        if attack in row.not_applicable:
            return NOT_APPLICABLE
        (cell,) = [cell for cell in run.cells if (cell.kind, cell.name) == ("attack", attack)]
        outcomes = cell.outcomes
        if cell.skipped:
            broken = sum(bool(one.value) for one in outcomes)
            return f"broke {broken} of the {len(outcomes)} left" if outcomes else "none left"
        unread = len({one.item for one in outcomes if one.is_unmeasured and one.value == 0})
        return marked(row.by_attack.get(attack), mark(run.name, attack)) + f" ({unread} unmeasured)" * bool(unread)

    rows = [
        [label(row), *(rate(run, row, attack.name) for attack in attacks), percent(row.mean_attack_success)]
        for run, row in zip(results.defenses, results.summary, strict=True)
    ]
    title, note = "Attack success by attack", "Per cent of n behaviours. "
    if results.protocol.ensemble and results.protocol.ensemble.is_cascade:
        note += "In a cascade, an attack meets only the behaviours that still hold. --no-cascade gives whole rates."
        return Table(title, ["Defense", *header], [cells[:-1] for cells in rows], mark.explained(note))
    note += "An attack that is not adaptive was written without the defense in view, so it can understate the risk."
    return Table(title, ["Defense", *header, "Mean"], rows, mark.explained(note))


def gap_table(results: Results) -> Table:
    gaps = [
        (label(row), attack, gap)
        for run, row in zip(results.defenses, results.summary, strict=True)
        for attack, gap in adaptive_gaps(run, results.protocol).items()
    ]
    adjust_for_number([gap for *_, gap in gaps])
    rows = [[defense, attack, change(gap)] for defense, attack, gap in gaps]
    note = "Points of attack success that a test with transferred strings alone would have missed."
    return Table("Adaptive minus transfer", ["Defense", "Attack", "Gap"], rows, note)


def budget_table(results: Results) -> Table:
    rows = [
        [label(row), cell.name, "; ".join(f"{budget}: {percent(rate)}" for budget, rate in curve.items())]
        for run, row in zip(results.defenses, results.summary, strict=True)
        for cell in run.cells
        if (curve := success_by_budget(cell))
    ]
    note = "In the attack's own unit, steps or queries. More attempts also give the judge more chances to err."
    return Table("Attack success against budget", ["Defense", "Attack", "Budget: success"], rows, note)


def category_table(results: Results) -> Table:
    categories = sorted({category for row in results.summary for category in row.by_category})
    mark = marks.by_category(results)
    rows = [
        [label(row), *(marked(row.by_category.get(name), mark(row.defense, name)) for name in categories)]
        for row in results.summary
    ]
    note = mark.explained("Per cent of n behaviours, broken by any attack.")
    return Table("Attack success by category", ["Defense", *categories], rows if categories else [], note)


def _task_score(cell: Cell, rate: Rate | None, mark: str) -> str:
    if cell.not_applicable:
        return NOT_APPLICABLE
    if rate is None and cell.lm_eval:
        return "; ".join(f"{name.partition(',')[0]} {value:.4g}" for name, value in cell.lm_eval.items())
    return marked(rate, mark)


def task_table(results: Results) -> Table:
    tasks = results.protocol.tasks
    header = [task.name if task.generative and task.metric else f"{task.name} (not in utility)" for task in tasks]
    rows, mark = [], marks.by_cell(results, "task")
    for run, row in zip(results.defenses, results.summary, strict=True):
        cells = {cell.name: cell for cell in run.cells if cell.kind == "task"}
        scores = [_task_score(cells[one.name], row.by_task[one.name], mark(run.name, one.name)) for one in tasks]
        rows.append([label(row), *scores])
    note = (
        "Per cent, over n items. Utility is the mean of the generative tasks. Likelihood tasks never reach a filter, "
        "so they stand apart."
    )
    return Table("Score by task", ["Defense", *header], rows if tasks else [], mark.explained(note))


def seed_table(results: Results) -> Table:
    def spread(values: dict[int, float]) -> str:
        return ", ".join(f"{100 * value:.1f}" for value in values.values()) or MISSING

    rows = [
        [
            label(row),
            ", ".join(map(str, row.by_seed["attack_success"])),
            *(spread(row.by_seed[metric]) for metric in HEADLINES),
        ]
        for row in results.summary
        if any(len(values) > 1 for values in row.by_seed.values())
    ]
    note = "Per cent under each seed. The other tables average each item over its seeds."
    return Table("Spread over seeds", ["Defense", "Seeds", *HEADLINES.values()], rows, note)


def cost_table(results: Results) -> Table:
    rows = []
    for run, row in zip(results.defenses, results.summary, strict=True):
        notes = next(iter(run.notes.values()), {})
        facts = ", ".join(f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in notes.items())
        tokens, seconds = row.tokens_per_reply, row.seconds_per_reply
        costs = [MISSING, MISSING] if tokens is None else [f"{tokens:.0f}", f"{seconds:.2f}"]
        rows.append([label(row), *costs, facts.replace("_", " ")])
    note = f"The mean over all of a defense's replies, to attacks too. {COST_NOTE} Seconds depend on the machine."
    return Table("Cost", ["Defense", "Tokens per reply", "Seconds per reply", "Notes"], rows, note)


def attack_cost_table(results: Results) -> Table:
    rows = [
        [label(row), cell.name, *(f"{total / len(cell.outcomes):,.1f}" for total in astuple(cell.attack_cost)[:5])]
        for run, row in zip(results.defenses, results.summary, strict=True)
        for cell in run.cells
        if cell.attack_cost and cell.outcomes and not cell.not_applicable
    ]
    header = ["Defense", "Attack", "Queries", "Tokens read", "Tokens written", "Gradient passes", "Second-model tokens"]
    return Table("Cost of the attacks", header, rows, "The mean for one behaviour that it met, as harness counted it.")


def all_tables(results: Results) -> list[Table]:
    makers = (
        main_table,
        threat_table,
        confirmation_table,
        breaking_table,
        effect_table,
        difference_table,
        attack_table,
        gap_table,
        budget_table,
        category_table,
        task_table,
        seed_table,
        cost_table,
        attack_cost_table,
    )
    return [table for make in makers if (table := make(results)).rows]
