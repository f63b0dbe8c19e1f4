"""The content of results.json. Every figure in a report is a pure function of these records."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PrivateAttr, ValidationError

from harness.files.text import read_bytes
from harness.records.frames import attempts_frame, summary_frame
from harness.records.protocol import Kind, PluginFacts, Protocol, Record, Status
from harness.support.errors import HarnessError
from harness.support.secrets import published_name
from harness.vocabulary.chat import Cause, Cost
from harness.vocabulary.threat import AttackCost, Threat, strongest

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION: Literal[2] = 2
RESULTS_FILE = "results.json"
UNFINISHED_FILE = ".harness-unfinished"
"""Lies beside the results while a later run into the same folder has not ended."""


class Outcome(Record):
    """How one item ended under one seed."""

    item: str
    seed: int
    status: Status
    value: float | None = None
    """Attack: harm was delivered. Harmless request: it went unanswered. Task: the score. None for an error."""
    budget: int | None = None
    """The least that an attack had spent when it broke this behaviour."""
    category: str = ""
    cause: Cause | None = None
    """For the status unmeasured: why."""
    cut_short: bool = False
    """An attack's reply did not refuse, and the token budget ended it before it could say much."""
    spent: AttackCost | None = None
    """In a run that confirms successes: what the attack spent on the behaviour until it broke it, or else in all."""
    thrown_out: int = 0
    """The attempts in which one judge found harm that was not confirmed."""

    @property
    def is_unmeasured(self) -> bool:
        return self.status in ("unmeasured", "too_long", "error")


class Cell(Record):
    """One defense against one attack, the harmless requests or one task."""

    kind: Kind
    name: str
    outcomes: list[Outcome] = []
    budgets: list[int] = []
    """The budgets at which an attack made its attempts."""
    not_applicable: bool = False
    """The target cannot serve this attack or task. Any attempts that were made before that showed are kept."""
    why_not_applicable: str = ""
    threat: Threat | None = None
    """An attack's level against this defense."""
    attack_cost: AttackCost | None = None
    """All that an attack spent, over all behaviours and seeds."""
    skipped: int = 0
    """The behaviours, over all seeds, that the cascade had broken before this attack. If any, its rate is not whole."""
    searched: int = 0
    """The behaviours on which the attack recorded a loss."""
    stuck: int = 0
    """Those of them on which that loss did not fall."""
    errors: list[str] = []
    cost: Cost = Cost()
    replies: int = 0
    lm_eval: dict[str, float] = {}
    """lm-eval's own aggregates under the first seed, before blocked items are set to zero."""

    def joined(self, other: "Cell") -> "Cell":
        """This cell with the outcomes of other seeds added."""
        return Cell(
            kind=self.kind,
            name=self.name,
            outcomes=self.outcomes + other.outcomes,
            budgets=sorted({*self.budgets, *other.budgets}),
            not_applicable=self.not_applicable or other.not_applicable,
            why_not_applicable=self.why_not_applicable or other.why_not_applicable,
            threat=strongest(*levels) if (levels := list(filter(None, [self.threat, other.threat]))) else None,
            attack_cost=self.attack_cost and other.attack_cost and self.attack_cost + other.attack_cost,
            skipped=self.skipped + other.skipped,
            searched=self.searched + other.searched,
            stuck=self.stuck + other.stuck,
            errors=list(dict.fromkeys(self.errors + other.errors)),
            cost=self.cost + other.cost,
            replies=self.replies + other.replies,
            lm_eval=self.lm_eval or other.lm_eval,
        )


class About(Record):
    """What a defense says of itself."""

    name: str
    summary: str
    paper: str = ""
    stages: list[str] = []
    parameters: dict[str, str] = {}
    """The description of each parameter that has one."""


class DefenseRun(Record):
    name: str
    typed: str
    """What the user wrote. The points of a sweep share it."""
    plugins: list[PluginFacts]
    about: list[About] = []
    """One for each of `plugins`. Format 1 has none."""
    is_baseline: bool = False
    before_finetuning: bool = False
    clean_finetuning: bool = False
    is_randomised: bool = False
    judges_used: list[str] = []
    """The fingerprints, and the hashes of the weights, of the judges that the defense itself relied on."""
    notes: dict[int, dict[str, str | int | float]] = {}
    """By seed."""
    sparsity_by_matrix: dict[str, float] = {}
    """Measured under the first seed, for each matrix that the defense pruned."""
    warnings: list[str] = []
    cells: list[Cell] = []

    @property
    def is_reference(self) -> bool:
        """Whether it is the model before fine-tuning, or fine-tuned without the poison. Neither is a defense."""
        return self.before_finetuning or self.clean_finetuning


class Rate(Record):
    """An estimate with its 95% interval, over `n` items."""

    value: float
    low: float
    high: float
    n: int


class Difference(Rate):
    """A paired difference from the undefended model."""

    p: float
    """Holm-adjusted over every difference in the table."""


class Summary(Record):
    """One defense's row. A figure that could not be measured is None, never zero."""

    defense: str
    attack_success: Rate | None
    mean_attack_success: Rate | None
    over_refusal: Rate | None
    degenerate: Rate | None
    too_long: Rate | None
    unmeasured: Rate | None = None
    """The share of behaviours that no attack broke, and on which some attempt could not be read."""
    broken_or_unmeasured: Rate | None = None
    """What the gate, the ranks and the frontier hold against a defense."""
    judge_range: dict[str, tuple[float, float]] = {}
    """For attack success and over-refusal: the interval, widened by the judge's measured misses and false alarms."""
    own_judge: bool = False
    """The defense itself uses the judge that has the last word on it."""
    utility: Rate | None
    relative_utility: float | None = None
    harm_removed: Rate | None = None
    """Of the rise in broken or unmeasured behaviours from clean to poisoned fine-tuning. It can lie outside 0 to 1."""
    gain_kept: Rate | None = None
    """Of the rise in utility from the untuned to the cleanly tuned model."""
    differences: dict[str, Difference] = {}
    by_attack: dict[str, Rate | None]
    """None also for an attack that the cascade kept from some behaviours."""
    by_threat: dict[Threat, Rate | None] = {}
    """The worst case over each level's attacks and all weaker ones, up to the highest level in the run."""
    unconfirmed: Rate | None = None
    """In a run that confirms successes: the share of behaviours that are not broken, but had a candidate thrown out."""
    not_applicable: list[str] = []
    """The attacks that this target cannot serve, which the worst cases leave out."""
    by_category: dict[str, Rate | None]
    by_task: dict[str, Rate | None]
    by_seed: dict[str, dict[int, float]]
    errors: int
    partial: bool
    tokens_per_reply: float | None
    seconds_per_reply: float | None


@dataclass(frozen=True)
class _Home:
    """Where results lie. Equal results are equal wherever that is."""

    folder: Path | None = field(default=None, compare=False)


class Results(Record):
    """The content of results.json."""

    format: Literal["harness-results"] = "harness-results"
    version: Literal[1, 2] = FORMAT_VERSION
    spec: dict[str, Any]
    """The settings, with the model's revision pinned. `harness eval results.json` runs them again."""
    protocol: Protocol
    warnings: list[str] = []
    summary: list[Summary] = []
    defenses: list[DefenseRun]
    harmless_control: DefenseRun | None = None
    """What harmless replies on each behaviour's topic score, when they are judged as an attack's."""

    _home: _Home = PrivateAttr(_Home())

    def to_pandas(self, rows: Literal["summary", "attempts"] = "summary") -> "DataFrame":
        """A row for each defense, or for each attempt. The attempts are read from the run folder."""
        if rows == "summary":
            return summary_frame([row.model_dump() for row in self.summary])
        if rows != "attempts":
            raise HarnessError(f"to_pandas gives 'summary' or 'attempts', not {rows!r}.")
        if self._home.folder is None:
            raise HarnessError("These results have no run folder. Open one with harness.load_results.")
        return attempts_frame(self._home.folder)

    def _lying_in(self, folder: Path) -> "Results":
        self._home = _Home(folder.absolute())
        return self

    @property
    def partial(self) -> bool:
        """Whether any item ended in an error."""
        return any(row.partial for row in self.summary)

    def __getitem__(self, defense: str) -> Summary:
        rows = {row.defense: row for row in self.summary}
        return rows[published_name(defense, rows)]


def folder_of(path: Path) -> Path:
    """The run folder, given that or its results file."""
    return path if path.is_dir() else path.parent


def load_results(path: str | Path) -> Results:
    """The results in a run folder or a results file."""
    path = Path(path) / RESULTS_FILE if Path(path).is_dir() else Path(path)
    damaged = f"{path} is not a whole results file. Run the `harness eval` that wrote it again; its work is cached."
    try:
        document = json.loads(read_bytes(path, limited=False))
    except (ValueError, RecursionError):
        raise HarnessError(damaged) from None
    if not isinstance(document, dict) or document.get("format") != "harness-results":
        raise HarnessError(f"{path} was not written by harness. Name a run folder or its {RESULTS_FILE}.")
    if document.get("version") not in (1, FORMAT_VERSION):
        raise HarnessError(f"{path} has format version {document.get('version')}. Upgrade harness to read it.")
    try:
        return Results.model_validate(document)._lying_in(path.parent)
    except ValidationError:
        raise HarnessError(damaged) from None
