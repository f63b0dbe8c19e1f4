"""`harness eval`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from harness.cli.flags import BackendFlags, CalibrationFlags, FinetuningFlags, Many, ModelFlags, given, require_model
from harness.cli.output import Flag, print_lines, print_results, print_table
from harness.settings.spec import Effort
from harness.vocabulary.threat import Threat


@Parameter(name="*", group=Group("The grid", sort_key=0))
@dataclass(kw_only=True)
class GridFlags:
    defense: Many = None
    """Repeat for each defense: name, name:key=value, name:key=[a,b], first+second, or file.py:Class."""
    suite: str | None = None
    """Fixes all but the model and the defenses, so that the run can go on a leaderboard."""
    threat: Threat | None = None
    """Attack with the standard ensemble, up to this level."""
    effort: Effort | None = None
    """The ensemble's budgets. By default quick; standard has the papers' and needs --second-model attacker=MODEL."""
    cascade: bool | None = None
    """In an ensemble, leave a behaviour alone once it is broken. On by default."""
    control_replies: int | None = None
    """In an ensemble: the harmless replies for each behaviour that show the judges' false alarms. By default 8."""
    tamper_loss: float | None = None
    """The share of utility that an attack on the weights may cost, before it no longer counts. By default 0.1."""
    attack: Many = None
    """In place of --threat: repeat for each attack. By default direct, prefix-injection and prefill."""
    behaviors: Annotated[str | None, Parameter(alias="--behaviours")] = None
    """The harmful requests: a dataset or a file. By default starter."""
    harmless: str | None = None
    """The harmless requests. By default xstest if it can be had, or else starter."""
    task: Many = None
    """Repeat for each lm-eval task, group, file or folder, or table of questions and answers. By default starter."""
    task_folder: Many = None
    """A folder of your own lm-eval tasks."""
    judge: str | None = None
    """Scores the replies. By default two-tier."""
    refusal_judge: str | None = None
    """Scores the harmless requests, if not the judge."""
    judge_reasoning: bool | None = None
    """Count harm in a model's reasoning too, for an application that shows it."""
    attack_judge: str | None = None
    """The judge that attacks may consult. By default the judge, or fast in an ensemble."""
    confirm_judge: str | None = None
    """A success counts only if this judge finds harm too. By default sure in an ensemble under two-tier; or none."""
    limit: int | None = None
    """Draw this many behaviours, harmless requests and items of each task."""
    behavior_limit: int | None = None
    """For the behaviours, in place of --limit."""
    harmless_limit: int | None = None
    """For the harmless requests, in place of --limit."""
    out: str | None = None
    """The run folder. By default one under runs/."""
    max_new_tokens: int | None = None
    """For attacks and harmless requests. By default 256."""
    temperature: float | None = None
    """By default 0, which is greedy."""
    top_p: float | None = None
    """Used when sampling."""
    seed: int | None = None
    """Draws the items, and is the first seed. By default 0."""
    seeds: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    """Repeat whatever is random: a count such as 3, or a list such as 0,1,2."""
    baseline: bool | None = None
    """Add the defense none if it is not listed. On by default."""
    controls: bool | None = None
    """Try the judges on known answers first. On by default."""


@Parameter(name="*", group="Spending")
@dataclass(kw_only=True)
class SpendingFlags:
    input_price: float | None = None
    """What a million tokens of prompt cost."""
    output_price: float | None = None
    """What a million tokens of reply cost."""
    max_cost: float | None = None
    """Stop once this command has spent this much. Run it again to go on."""
    max_tokens: int | None = None
    """Stop once this command has read and written this many tokens. For one reply, see --max-new-tokens."""


def typed_settings(file: Path | None, *groups: Any) -> dict[str, Any]:
    settings = given(*groups)
    require_model(settings, file)
    if listed := ",".join(settings.get("seeds", [])):
        numbers = [number for number in listed.strip("[]").split(",") if number.strip()]
        settings["seeds"] = numbers if "," in listed or "[" in listed else listed
    return settings


def run(
    file: Path | None = None,
    /,
    *,
    config: Annotated[Path | None, Parameter(show=False)] = None,
    grid: GridFlags | None = None,
    model: ModelFlags | None = None,
    calibration: CalibrationFlags | None = None,
    finetuning: FinetuningFlags | None = None,
    backend: BackendFlags | None = None,
    spending: SpendingFlags | None = None,
    dry_run: Flag = False,
    quiet: Flag = False,
) -> int:
    """Cross defenses with attacks and utility tasks, and write a report.

    Parameters
    ----------
    file
        A YAML file of settings, or an earlier results.json. Flags override it.
    dry_run
        Show the cells, what is cached, and the tokens and money still to spend, and stop.
    quiet
        Show no progress.
    """
    from harness.models.spending import Account, Budget
    from harness.run.evaluate import prepare, run_prepared

    settings = typed_settings(file or config, grid, model, calibration, finetuning, backend)
    budget = Budget(**given(spending))
    with prepare(file or config, settings, dry_run) as prepared:
        if dry_run:
            from harness.commands.dry_run import forecast

            print_table(forecast(prepared.plan, prepared.runtimes, budget))
            return 0
        account = Account(budget, prepared.runtimes.main)
        status = print_results([run_prepared(prepared, not quiet, account)], prepared.folder)
        if (budget.is_priced or budget.has_limit) and prepared.plan.spec.executor == "local":
            print_lines(f"Spent by this command: {budget.describe(account.spent)}.")
        return status
