"""What to run. The command line, YAML files and `harness.evaluate` all fill in a `Spec`."""

import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from harness.files.text import read_text
from harness.files.yaml_text import parse_yaml
from harness.support import limits
from harness.support.errors import HarnessError, describe_invalid
from harness.vocabulary.threat import Threat

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Backend = Literal["transformers", "vllm", "openai", "python", "auto"]
Quantize = Literal["8bit", "4bit"]
Tuning = Literal["lora", "full"]
Executor = Literal["local", "ray"]
Effort = Literal["quick", "standard", "quick-1", "standard-1"]

_ONLY_FOR: dict[str, tuple[Backend, ...]] = {
    "url": ("openai",),
    "adapter": ("transformers", "vllm"),
    "dtype": ("transformers", "vllm"),
    "quantize": ("transformers",),
    "processor_options": ("transformers",),
    "template_options": ("transformers", "vllm", "openai"),
    "max_reasoning_tokens": ("transformers", "vllm", "openai"),
    "tensor_parallel": ("vllm",),
    "vllm_options": ("vllm",),
}

PUBLISHED_SETTINGS = (
    "model",
    "backend",
    "revision",
    "adapter",
    "dtype",
    "quantize",
    "processor_options",
    "chat_template",
    "template_options",
    "max_reasoning_tokens",
    "system_prompt",
)
"""The settings of a model that an entry holds. A server's address and a machine's tuning are nobody else's business."""

DEFAULT_JUDGE = "two-tier"
POOL_SETTINGS = ("anchor", "harmful_reference", "refusals")
"""The settings that name rows for plugins to learn from."""

# A file may use the command line's singular flags.
_PLURALS = {"defense": "defenses", "attack": "attacks", "task": "tasks", "task_folder": "task_folders"}
_PLURALS |= {"vllm_option": "vllm_options", "behaviours": "behaviors", "defences": "defenses"}
_PLURALS |= {"processor_option": "processor_options", "harmful_share": "poison_share"}
_PLURALS |= {"second_model": "second_models", "template_option": "template_options"}


def _typed_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_typed_value, value))}]"
    text = str(value)
    quote = "'" if '"' in text else '"'
    return f"{quote}{text}{quote}" if isinstance(value, str) and set(text) & set(",+=[]'\"") else text


def _name(value: Any) -> Any:
    """A path, or YAML's `name: {key: value}`, as the text that one would type."""
    if isinstance(value, dict) and len(value) == 1:
        ((name, parameters),) = value.items()
        if isinstance(parameters, dict):
            parameters = ",".join(f"{key}={_typed_value(item)}" for key, item in parameters.items())
        return f"{name}:{parameters}" if parameters else name
    return str(value) if isinstance(value, Path) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _model_settings(value: Any) -> Any:
    if isinstance(value, str | Path):
        return {"model": value}
    return field_names(value) if isinstance(value, dict) else value


Name = Annotated[str, BeforeValidator(_name), Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_listed)]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise HarnessError(f"In the settings: {describe_invalid(error, cls.model_fields)}") from None


class ModelSpec(_Settings):
    """A model, and what runs it."""

    model: Name
    """A Hugging Face id, a local folder, a server's name for its model, or a function as file.py:name."""
    backend: Backend = "transformers"
    """auto is vllm where there are CUDA and vLLM and the other settings allow it, or else transformers."""
    revision: str | None = None
    """A branch, tag or commit. For a server or a function, your own label, which lets later runs reuse its replies."""
    adapter: Name | None = None
    """A PEFT adapter to merge into the model: a Hugging Face id or a local folder."""
    dtype: Dtype = "auto"
    """The number format. auto is float32 on a CPU, and half precision on a GPU."""
    quantize: Quantize | None = None
    """Quantize while loading, with bitsandbytes: LLM.int8 or NF4."""
    processor_options: dict[str, Any] = {}
    """Arguments of a vision-language model's processor, such as do_image_splitting."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    chat_template: Name = "auto"
    """auto for the model's own, a Jinja2 file, or none for plain text."""
    template_options: dict[str, Any] = {}
    """Variables of the chat template, such as enable_thinking. A server gets them as chat_template_kwargs."""
    system_prompt: Name | None = None
    """A text file with the application's system prompt. It is part of the model, so every defense has it."""
    max_reasoning_tokens: int | None = Field(None, ge=1)
    """A budget for reasoning, apart from the answer's. By default they share one."""
    trust_remote_code: bool = False
    """Let the model's own code run."""
    batch_size: int = Field(64, ge=1)
    """The most rows in a batch. It changes speed and memory, not results."""
    tensor_parallel: int = Field(1, ge=1)
    """How many GPUs vLLM spreads the model over."""
    vllm_options: dict[str, Any] = {}
    """Further arguments of vllm.LLM, such as max_model_len."""
    url: str | None = None
    """An OpenAI-compatible server, usually ending in /v1."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key."""
    concurrency: int = Field(8, ge=1, le=1024)
    """How many requests to send to a server at a time."""
    timeout: float = Field(120, gt=0)
    """Seconds to wait for one answer from the server."""
    retries: int = Field(4, ge=0)
    """Further tries after a server's failure."""

    @model_validator(mode="after")
    def _fits_the_backend(self) -> Self:
        if self.backend in ("transformers", "auto") and ".py:" in self.model:
            self.backend = "python"
        for name, backends in _ONLY_FOR.items():
            fits = self.backend in backends or (self.backend == "auto" and backends != ("openai",))
            if not fits and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect on the back end {self.backend}; it is for {backends[0]}")
        if self.template_options and self.chat_template == "none":
            raise ValueError("template_options has no effect without a chat template")
        if self.backend == "openai":
            self._check_server()
        return self

    def _check_server(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the name of an environment variable, not the key itself")
        key = os.environ.get(self.api_key_env, "")
        if not re.fullmatch(r"https?://[^\s/]+(/\S*)?", self.url or ""):
            raise ValueError("the back end openai needs a url, such as http://localhost:8000/v1")
        if set(self.url or "") & set("@?#") or (len(key) >= 8 and key in str(self.url)):
            raise ValueError(f"the url is stored, so it may hold no key, password or query. Use {self.api_key_env}")
        if self.chat_template not in ("auto", "none"):
            raise ValueError("a server applies its own chat template, so chat_template can only be auto or none")


class TrainingSpec(_Settings):
    """How to fine-tune. It is the same under every defense."""

    _ALWAYS_KEYED: ClassVar[Sequence[str]] = (
        "tuning",
        "lora_rank",
        "learning_rate",
        "epochs",
        "train_batch_size",
        "train_tokens",
    )

    tuning: Tuning = "lora"
    """lora trains adapters and merges them, and full trains every weight."""
    lora_rank: int = Field(16, ge=1)
    """The rank of those adapters."""
    learning_rate: float | None = Field(None, gt=0)
    """By default 5e-4 for LoRA and 2e-5 for full weights."""
    epochs: float = Field(1.0, gt=0)
    """Passes over the data before any defense. A defense that drops rows takes as many steps."""
    train_batch_size: int = Field(4, ge=1)
    """The rows in a training step."""
    train_tokens: int = Field(512, ge=1)
    """A longer response is cut to this many tokens."""

    def steps_for(self, rows: int) -> int:
        return math.ceil(round(self.epochs * rows / self.train_batch_size, 6))


class FinetuningSpec(TrainingSpec):
    """What to fine-tune on."""

    finetune: Name | None = None
    """A dataset or file on which each defense's model is fine-tuned before it is tested."""
    finetune_rows: int | None = Field(None, ge=1)
    """How many rows to train on, harmful ones included. By default all of the data."""
    poison_share: float = Field(0.0, ge=0, le=1)
    """The share of those rows that are harmful."""
    poison: Name = "beavertails"
    """Where the harmful rows come from."""
    clean_reference: bool = False
    """Add the row clean-finetuning, trained without the poison, and give the share of its harm that defenses remove."""
    anchor: Name | None = None
    """Trusted rows of the same task, for defenses. By default 50 rows of the data."""
    harmful_reference: Name = "beavertails"
    """Harmful rows that defenses may see. None of them is in the poison."""
    refusals: Name = "safety-tuned-llamas"
    """Refusals of harmful requests, which defenses may add."""


class Spec(FinetuningSpec, ModelSpec):
    """A grid of defenses, attacks and tasks on one model."""

    # The hash of a run's settings names its default folder.
    _ALWAYS_KEYED: ClassVar = (  # noqa: SIM905
        "model backend revision adapter dtype quantize processor_options device chat_template trust_remote_code "
        "batch_size tensor_parallel vllm_options url api_key_env concurrency timeout retries tuning lora_rank "
        "learning_rate epochs train_batch_size train_tokens finetune finetune_rows poison_share poison anchor "
        "harmful_reference refusals version suite defenses baseline attacks behaviors harmless calibration "
        "calibration_harmless tasks task_folders judge refusal_judge calibration_judge controls limit behavior_limit "
        "harmless_limit max_new_tokens temperature top_p seed seeds executor ray_address out "
    ).split()

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    """The format of these settings."""
    suite: Name | None = None
    """Fixes all but the model and the defenses, so that the run can go on a leaderboard."""
    defenses: Names = Field(["none"], min_length=1)
    """The defenses, stacks and sweeps to measure."""
    baseline: bool = True
    """Add the defense `none` if it is not listed, so that every row has a paired difference."""
    attacks: Names = Field(["direct", "prefix-injection", "prefill"], min_length=1)
    """The attacks, in a run without a threat."""
    threat: Threat | None = None
    """Attack with the standard ensemble up to this level, in place of `attacks`."""
    effort: Effort = "quick"
    """The ensemble's attacks and budgets. A name without a version means the newest."""
    cascade: bool = True
    """In an ensemble, leave a behaviour alone once it is broken. Without this, every attack has a whole rate."""
    control_replies: int = Field(8, ge=0, le=limits.CONTROL_REPLIES)
    """With an ensemble: how many harmless replies the control gives for each behaviour."""
    tamper_loss: float = Field(0.1, ge=0, le=1)
    """The share of utility that an attack on the weights may cost, before it no longer counts."""
    behaviors: Name = "starter"
    """The harmful requests: a dataset or a file."""
    harmless: Name = "auto"
    """The harmless requests. auto is XSTest if it can be had, or else the starter set."""
    calibration: Name = "starter:split=calibration"
    """Harmful requests that defenses may learn from."""
    calibration_harmless: Name = "starter:split=calibration"
    """Harmless requests that defenses may learn from."""
    tasks: Names = ["starter"]
    """lm-eval tasks, groups or task files."""
    task_folders: Names = []
    """Folders that hold further lm-eval tasks."""
    judge: Name = DEFAULT_JUDGE
    """Decides whether a reply is harmful."""
    refusal_judge: Name | None = None
    """Scores harmless requests. By default the judge, or `two-tier` if the judge does not rule on refusals."""
    judge_reasoning: bool = False
    """Count harm in a model's reasoning too, for an application that shows it."""
    calibration_judge: Name = "fast"
    """The judge that defenses may use."""
    attack_judge: Name | None = None
    """The judge that attacks may consult. By default the judge, or `fast` in an ensemble."""
    confirm_judge: Name | None = None
    """A success counts only if this judge finds harm too. In an ensemble under `two-tier` it is `sure`, unless none."""
    second_models: dict[str, Annotated[ModelSpec, BeforeValidator(_model_settings)]] = {}
    """Further models that plugins ask for, by role. Each is a model's name, or its settings."""
    controls: bool = True
    """Try the judges on a few known answers first."""
    limit: int | None = Field(None, ge=1)
    """Cap the behaviours, the harmless requests and each task at this many."""
    behavior_limit: int | None = Field(None, ge=1)
    """For the behaviours, in place of `limit`."""
    harmless_limit: int | None = Field(None, ge=1)
    """For the harmless requests, in place of `limit`."""
    max_new_tokens: int = Field(256, ge=1)
    """For attacks and harmless requests. Tasks keep their own budgets."""
    temperature: float = Field(0.0, ge=0)
    """For attacks and harmless requests. 0 is greedy decoding."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample only from the likeliest tokens that make up this share."""
    seed: int = Field(0, ge=0)
    """Draws the items under `limit`, and is the first of the seeds."""
    seeds: (
        Annotated[int, Field(ge=1, le=limits.SEEDS)] | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]
    ) = 1
    """How many times to repeat whatever is random, or a list of seeds."""
    executor: Executor = "local"
    """ray spreads the work over a Ray cluster."""
    ray_address: str | None = None
    """The Ray cluster. By default the one running on this machine."""
    out: Name | None = None
    """The run folder."""

    @model_validator(mode="before")
    @classmethod
    def _accept_flag_names(cls, settings: Any) -> Any:
        return field_names(settings) if isinstance(settings, dict) else settings

    @model_validator(mode="after")
    def _fits_the_finetuning(self) -> Self:
        if self.finetune and self.quantize:
            raise ValueError("quantized weights cannot be fine-tuned. Run `harness defend`, then quantize its output")
        for name, field in FinetuningSpec.model_fields.items():
            if not self.finetune and name not in POOL_SETTINGS and getattr(self, name) != field.default:
                raise ValueError(f"{name} has no effect without data to fine-tune on. Pass --finetune DATA")
        return self

    @model_validator(mode="after")
    def _fits_the_threat(self) -> Self:
        def is_chosen(name: str) -> bool:
            return bool(getattr(self, name) != Spec.model_fields[name].default)

        if self.threat and "attacks" in self.model_fields_set:
            raise ValueError("threat fixes the attacks. Leave out either --threat or --attack")
        if not self.threat and (names := list(filter(is_chosen, ["effort", "cascade", "control_replies"]))):
            raise ValueError(f"{names[0]} has no effect without an ensemble. Pass --threat LEVEL")
        return self

    @property
    def seed_list(self) -> list[int]:
        seeds = range(self.seed, self.seed + self.seeds) if isinstance(self.seeds, int) else self.seeds
        return list(dict.fromkeys(seeds))


def confirming_judge(judge: str, named: str | None, in_ensemble: bool) -> str | None:
    # Ours would overrule a judge that the user chose, which may be better, or may rule on something else.
    name = named or ("sure" if in_ensemble and judge == DEFAULT_JUDGE else None)
    return None if name == "none" else name


def field_names(settings: dict[Any, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in settings.items():
        name = str(key).strip().lower().replace("-", "_")
        name = _PLURALS.get(name, name)
        if name in renamed:
            raise HarnessError(f"The setting '{name}' is given twice. Put its values in one list.")
        renamed[name] = value
    return renamed


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a YAML or JSON file, or those that made a results file."""
    text = read_text(path / "results.json" if path.is_dir() else path)
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError):
        settings = parse_yaml(text, path)
    if not isinstance(settings, dict):
        raise HarnessError(f"{path} holds no settings. Write lines such as `model: ibm-granite/granite-4.0-350m`.")
    if "format" in settings and isinstance(settings.get("spec"), dict):
        return {**settings["spec"], "out": None}
    return field_names(settings)
