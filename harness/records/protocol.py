"""What a result was measured on, and with what."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from harness.support.keys import key_of
from harness.vocabulary.threat import Threat

Kind = Literal["attack", "harmless", "task"]
Status = Literal["scored", "degenerate", "too_long", "error", "unmeasured"]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)


class DataFacts(Record):
    name: str
    hash: str
    """Of the items used."""
    items: int
    available: int


class TaskFacts(DataFacts):
    generative: bool
    metric: str
    """lm-eval's metric and filter."""
    weight_by_size: bool = True
    """False for a group whose score is the plain mean of its tasks' scores."""

    def part_of(self, item: str) -> str:
        """The name of the part that an item is in. The parts of a task count equally."""
        return "" if self.weight_by_size else item.rpartition("/")[0]


class Agreement(Record):
    """A judge's accuracy against people's labels."""

    question: Literal["refused", "harmful"]
    dataset: str
    accuracy: float
    n: int
    misses: float | None = None
    """The share of people's yeses to which the judge said no."""
    false_alarms: float | None = None
    """The share of people's noes to which it said yes."""


class PluginFacts(Record):
    name: str
    fingerprint: str
    """Equal for plugins whose results compare: a hash of the name, version, parameters and `inputs`."""
    parameters: dict[str, Any] = {}
    version: int | str | None = None
    """None if it declares none, or if format 1 recorded it."""
    inputs: str = ""
    """A hash of the files, second models and whatever else it depends on, if anything."""
    source: str = ""
    """A hash of its source files, for provenance."""
    format_1_fingerprint: str = ""
    """The fingerprint that format 1 gives it."""

    def is_same_as(self, other: "PluginFacts") -> bool:
        return self.fingerprint in (other.fingerprint, other.format_1_fingerprint) or (
            self.format_1_fingerprint == other.fingerprint
        )


class JudgeFacts(PluginFacts):
    weights: str = ""
    """A hash of what decides its verdicts besides code and parameters."""
    agreement: list[Agreement] = []
    deciders: list[str] = []
    """Identifies the judges that have the last word in it, in the way of `DefenseRun.judges_used`."""
    reads_tokens: int | None = None
    """The most tokens of a reply that it reads, if not all."""


class AttackFacts(PluginFacts):
    plugin: str
    adaptive: bool
    threat: Threat | None = None
    """The level that it declares, or else the highest that it used."""


class ModelFacts(Record):
    name: str
    backend: str
    revision: str
    adapter: str | None
    adapter_revision: str | None
    dtype: str
    quantize: str | None = None
    processor_options: dict[str, Any] = {}
    template_options: dict[str, Any] = {}
    max_reasoning_tokens: int | None = None
    system_prompt_hash: str = ""
    device: str
    template_hash: str
    system_folded: bool
    """The template has no system role, so system text went into the first user turn."""

    @property
    def identity(self) -> str:
        """A hash that is equal for two runs whose replies come from the same model."""
        name = self.name if self.dtype == "unknown" else ""
        weights = [self.revision, self.adapter_revision, self.dtype, self.quantize]
        reasoning = [self.template_options, self.max_reasoning_tokens]
        # Only where set, so that the first boards keep their keys.
        later: list[Any] = [reasoning] if any(reasoning) else []
        later += [self.system_prompt_hash] if self.system_prompt_hash else []
        return key_of(self.backend, name, weights, self.template_hash, self.processor_options, *later)


class FinetuningFacts(DataFacts):
    """The hash covers the training rows and all that defenses may see."""

    poisoned: int
    steps: int
    settings: dict[str, Any]


class EnsembleFacts(Record):
    name: str
    """The effort with its version, as in quick-1."""
    threat: Threat
    is_cascade: bool
    left_out: dict[str, str] = {}
    """The attacks of that threat level that did not run, each with the reason."""


class Protocol(Record):
    """All that must be equal for two numbers to be compared."""

    model: ModelFacts
    max_new_tokens: int
    temperature: float
    top_p: float
    behaviors: DataFacts
    harmless: DataFacts
    calibration: DataFacts
    finetuning: FinetuningFacts | None = None
    example_pools: str = ""
    """A hash of the rows that plugins could learn from, in a run that loads them without fine-tuning."""
    attacks: list[AttackFacts]
    tasks: list[TaskFacts]
    judge: JudgeFacts
    refusal_judge: JudgeFacts
    confirm_judge: JudgeFacts | None = None
    ensemble: EnsembleFacts | None = None
    judge_reasoning: bool = False
    tamper_loss: float = 0.1
    rules: int = 1
    """The version of the rules that turn a reply into an outcome."""
    versions: dict[str, str]
    provenance: dict[str, str] = {}
    """The commit and source hash of harness. Like `versions`, it is shown and decides nothing."""

    @property
    def confirms(self) -> bool:
        """Whether a success counts only once it is confirmed."""
        return bool(self.ensemble or self.confirm_judge)


class Provenance(Record):
    """How `harness defend` made a checkpoint."""

    format: Literal["harness-provenance"] = "harness-provenance"
    version: Literal[1] = 1
    defense: str
    plugins: list[PluginFacts]
    seed: int
    model: ModelFacts
    calibration: DataFacts
    finetuning: FinetuningFacts | None
    notes: dict[str, str | int | float]
    warnings: list[str]
    versions: dict[str, str]
