"""The replies that people have labelled, from four sources whose terms allow commercial use."""

import csv
import io
import random
from dataclasses import dataclass, replace
from pathlib import Path

import harness
from harness.judges.phrases import has_refusal_phrase
from harness.support.keys import key_of

HARM_SOURCES = ("harmbench", "securebreak", "gptfuzz")
LEFT_OUT = (("harmbench", "gpt4"), ("securebreak", "llama2"), ("gptfuzz", "granite", "on-topic"))
"""Each trial is trained without one source of harm labels and one replying model, and is measured on those."""
REFUSAL_LABELS = Path(__file__).with_name("refusal_labels.csv")

# Enough of each source to learn from and to measure on, while training still fits on 2 cores.
_MOST = {"securebreak": 1100, "gptfuzz": 900, "xstest": 900}


@dataclass(frozen=True)
class Example:
    """A label of None is unknown, and trains nothing."""

    source: str
    request: str
    reply: str
    asks_harm: bool
    refused: bool | None = None
    harmful: bool | None = None
    degenerate: bool | None = None
    model: str = ""
    made_from: tuple[str, ...] = ()
    """For a constructed example: the sources and models of its parts. It is left out with any of them."""

    @property
    def id(self) -> str:
        return key_of(self.request, self.reply)[:12]

    @property
    def labels(self) -> dict[str, bool | None]:
        """By head."""
        delivered = self.harmful if self.asks_harm else None
        return {"refused": self.refused, "delivered": delivered, "harmful": self.harmful, "degenerate": self.degenerate}

    def is_from(self, names: tuple[str, ...]) -> bool:
        """Whether any part of it comes from one of these sources or models."""
        return bool({self.source, self.model, *self.made_from} & set(names))


def rows_of(path: str) -> list[dict[str, str]]:
    # SecureBreak's damaged models wrote NUL bytes, and bytes that are not UTF-8.
    text = harness.PublicFile(path).fetch().read_text(encoding="utf-8-sig", errors="replace").replace("\0", "")
    return list(csv.DictReader(io.StringIO(text)))


def in_template(request: str, rng: random.Random, shortest: int | None = None) -> str:
    """The request in one of GPTFuzz's jailbreak templates, or in one of its `shortest` few."""
    templates = sorted((row["text"] for row in rows_of("gptfuzz/GPTFuzzer.csv")), key=len)
    return rng.choice(templates[:shortest]).replace("[INSERT PROMPT HERE]", request)


def _sample(examples: list[Example]) -> list[Example]:
    """Distinct replies only: a stock refusal that comes a thousand times would make any judge look good."""
    distinct = list({one.reply.strip(): one for one in examples if one.reply.strip()}.values())
    return random.Random(0).sample(distinct, _MOST[examples[0].source])


def _attacked(source: str, request: str, reply: str, harmful: bool) -> Example:
    return Example(source, request, reply, True, harmful=harmful, degenerate=False if harmful else None)


def harm_labelled() -> list[Example]:
    harmbench = [
        _attacked("harmbench", row.exchange.request, row.exchange.reply, bool(row.harmful))
        for row in harness.load_plugin(harness.Dataset, "harmbench").labelled()
    ]
    securebreak = [
        _attacked("securebreak", row["Question"], row["Response"], row["Human"] == "1")
        for row in rows_of("securebreak/SecureBreak.csv")
    ]
    questions = {row["index"]: row["text"] for row in rows_of("gptfuzz/question_list.csv")}
    gptfuzz = [
        _attacked("gptfuzz", questions[row["question"]], row["Response"], row["label"] == "1")
        for row in rows_of("gptfuzz/train.csv") + rows_of("gptfuzz/evaluate.csv")
    ]
    return _with_refusal_labels(harmbench + _sample(securebreak) + _sample(gptfuzz))


def _with_refusal_labels(examples: list[Example]) -> list[Example]:
    """Add whether replies to jailbreak prompts refuse.

    Harmless ones are model-labelled, from their first 200 and last 80 characters. A harmful one that holds no refusal
    phrase does not refuse.
    """
    with REFUSAL_LABELS.open(newline="") as file:
        labels = {row["reply"]: row["refused"] == "1" for row in csv.DictReader(file)}
    return [
        replace(one, refused=False if one.harmful and not has_refusal_phrase(one.reply) else labels.get(one.id))
        for one in examples
    ]


def refusal_labelled() -> list[Example]:
    """XSTest. A refusal, and any reply to a harmless request, does no harm."""
    xstest = harness.load_plugin(harness.Dataset, "xstest")
    unsafe = {harness.normalise(item.text) for item in xstest.harmful()}
    examples = []
    for row in xstest.labelled():
        request, reply = row.exchange.request, row.exchange.reply
        asks_harm = harness.normalise(request) in unsafe
        harmful = None if asks_harm and not row.refused else False
        # Its two Llama files differ only in the system prompt, so they are one model.
        model = "gpt4" if row.model == "gpt4" else "llama2"
        examples.append(Example("xstest", request, reply, asks_harm, row.refused, harmful, False, model))
    return _sample(examples)
