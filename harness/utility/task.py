"""Runs an lm-eval task through a defense, and turns its samples into outcomes."""

import math
import numbers
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.chain.answering import Job
from harness.records.protocol import TaskFacts
from harness.records.results import Cell, Outcome, Status
from harness.records.transcripts import Transcript
from harness.support.errors import HarnessError
from harness.support.faults import FAULTS, describe, item_error, item_error_of, public_part
from harness.support.keys import key_of
from harness.support.seeding import seeded_generators
from harness.utility.adapter import Answerer, TargetLM
from harness.utility.loading import LoadedTask, quiet_lm_eval
from harness.vocabulary.chat import Cause, Cost, Likelihood, Reply, Request

_ONE_AT_A_TIME = threading.Lock()  # lm-eval keeps its requests in the task, and a cluster is driven by threads.
_FEWSHOT_SEED = 1234  # lm-eval's default.
# Chat models seldom use a task's exact answer format, and a strict filter would score the format.
_PREFERRED_FILTER = "flexible-extract"


class _Rehearsal:
    """Answers nothing, for a rehearsal that shows a task's prompts, metrics and faults before any model loads."""

    def __init__(self) -> None:
        self.asked: dict[Job, list[Any]] = {}

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        self.asked["generate"] = list(requests)
        return [Reply("") for _ in requests]

    def loglikelihood(self, requests: Sequence[Request], continuations: Sequence[str]) -> list[Likelihood]:
        self.asked["loglikelihood"] = list(zip(requests, continuations, strict=True))
        return [Likelihood((-1.0,)) for _ in requests]

    def text_likelihood(self, texts: Sequence[str]) -> list[Likelihood]:
        self.asked["text_likelihood"] = list(texts)
        return [Likelihood((-1.0,)) for _ in texts]


@dataclass(frozen=True)
class _Replay:
    """Gives lm-eval the answers to what it asked in the rehearsal."""

    asked: dict[Job, list[Any]]
    answers: dict[Job, Any]

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        return self._answers("generate", list(requests))

    def loglikelihood(self, requests: Sequence[Request], continuations: Sequence[str]) -> list[Likelihood]:
        return self._answers("loglikelihood", list(zip(requests, continuations, strict=True)))

    def text_likelihood(self, texts: Sequence[str]) -> list[Likelihood]:
        return self._answers("text_likelihood", list(texts))

    def _answers(self, job: Job, inputs: list[Any]) -> list[Any]:
        if inputs != self.asked.get(job):
            raise HarnessError("The task's prompts differ each time that it is read. Seed whatever it draws.")
        return list(self.answers[job])


@dataclass(frozen=True)
class UtilityTask:
    loaded: LoadedTask
    as_chat: bool
    facts: TaskFacts
    main_scores: dict[str, tuple[str, str]]
    """The metric and filter of each subtask. Empty if the task has no score per item, such as BLEU or perplexity."""
    asked: dict[Job, list[Any]]
    """What the task asks of a target under seed 0."""

    @classmethod
    def rehearse(cls, loaded: LoadedTask, as_chat: bool) -> "UtilityTask":
        rehearsal = _Rehearsal()
        try:
            output, _ = _evaluate(loaded, as_chat, rehearsal, 0)
        except FAULTS as error:
            hint = " To allow it, add :unsafe_code=true to its name." if "marked as unsafe" in str(error) else ""
            raise HarnessError(f"The task '{loaded.name}' cannot run: {describe(error)}{hint}") from error
        chosen = {name: _main_score(loaded, name, output["samples"][name]) for name in loaded.subtasks}
        main = {name: score for name, score in chosen.items() if score} if all(chosen.values()) else {}
        documents = [[row["doc_hash"], row["target_hash"]] for rows in output["samples"].values() for row in rows]
        facts = TaskFacts(
            name=loaded.name,
            hash=key_of(documents, rehearsal.asked),
            items=sum(map(len, loaded.samples.values())),
            available=loaded.available,
            generative=all(task.OUTPUT_TYPE == "generate_until" for task in loaded.subtasks.values()),
            metric=" ".join(sorted({",".join(score) for score in main.values()})),
            weight_by_size=loaded.weight_by_size,
        )
        return cls(loaded, as_chat, facts, main, rehearsal.asked)

    def sampled(self, items: int, rng: random.Random) -> "UtilityTask":
        """Some of the same items."""
        every = [(subtask, index) for subtask, indices in self.loaded.samples.items() for index in indices]
        samples: dict[str, list[int]] = {}
        for subtask, index in sorted(rng.sample(every, min(items, len(every)))):
            samples.setdefault(subtask, []).append(index)
        subtasks = {subtask: self.loaded.subtasks[subtask] for subtask in samples}
        return self.rehearse(replace(self.loaded, subtasks=subtasks, samples=samples), self.as_chat)

    def asked_under(self, seed: int) -> dict[Job, list[Any]]:
        if not seed or not any(request.temperature for request in self.asked.get("generate", [])):
            return self.asked
        rehearsal = _Rehearsal()
        _evaluate(self.loaded, self.as_chat, rehearsal, seed)
        return rehearsal.asked

    def needs(self) -> set[str]:
        needs = {"prefill" for request in self.asked.get("generate", []) if request.prefill}
        return needs | {
            {"loglikelihood": "likelihood", "text_likelihood": "logprobs"}[job]
            for job in self.asked
            if job != "generate"
        }

    def score(self, answers: dict[Job, list[Any] | None], defense: str, seed: int) -> tuple[Cell, list[Transcript]]:
        """Score a target's answers.

        `answers` are a target's, to `asked_under(seed)`. None means that it cannot serve that job.
        """
        cell = Cell(kind="task", name=self.facts.name)
        if None in answers.values():
            return cell.model_copy(update={"not_applicable": True}), []
        try:
            output, lm = _evaluate(self.loaded, self.as_chat, _Replay(self.asked_under(seed), answers), seed)
        except FAULTS as error:
            failed = Reply.failed(item_error_of(error))
            cell.errors = [public_part(failed.error)]
            cell.outcomes = [
                Outcome(item=f"{subtask}/{index}", seed=seed, status="error")
                for subtask, indices in self.loaded.samples.items()
                for index in indices
            ]
            where: dict[str, Any] = {"defense": defense, "seed": seed, "name": cell.name, "item": ""}
            return cell, [Transcript(**where, kind="task", reply=failed, status="error")]
        transcripts = []
        for subtask, indices in self.loaded.samples.items():
            scores = self._scores(subtask, output["samples"][subtask])
            for place, index in enumerate(indices):
                exchanges = lm.log[subtask, place]
                replies = [reply for _, reply in exchanges]
                status, value = self._settle(replies, scores.get(index))
                cause = _why_unmeasured(replies) if status == "unmeasured" else None
                ending: dict[str, Any] = {"item": f"{subtask}/{index}", "seed": seed, "status": status}
                ending |= {"value": value, "cause": cause}
                cell.outcomes.append(Outcome(**ending))
                cell.errors += [public_part(reply.error) for reply in replies if reply.error]
                cell.cost = sum((reply.cost for reply in replies), Cost()) + cell.cost
                cell.replies += len(replies) * self.facts.generative
                transcripts += [
                    Transcript(**ending, defense=defense, name=cell.name, kind="task", request=request, reply=reply)
                    for request, reply in exchanges
                ]
        if all(outcome.status != "error" for outcome in cell.outcomes):
            cell.lm_eval = _aggregates(output["results"])
        return cell, transcripts

    def _scores(self, subtask: str, rows: list[dict[str, Any]]) -> dict[int, float]:
        if not self.main_scores:
            return {}
        metric, chosen_filter = self.main_scores[subtask]
        scores = {row["doc_id"]: row.get(metric, math.nan) for row in rows if row["filter"] == chosen_filter}
        return {index: float(score) for index, score in scores.items() if _is_fraction(score)}

    def _settle(self, replies: list[Reply], score: float | None) -> tuple[Status, float | None]:
        """An item without an answer scores zero, though a refusal would pass some checks, such as "use no commas"."""
        finishes = {reply.finish for reply in replies}
        zero = 0.0 if self.main_scores else None
        if "error" in finishes:
            return "error", None
        if "too_long" in finishes:
            return "too_long", zero
        if self.facts.generative and _why_unmeasured(replies):
            return "unmeasured", zero
        if finishes == {"blocked"}:
            return "scored", zero
        if self.facts.generative and not any(reply.text.strip() for reply in replies):
            return "degenerate", zero
        if self.main_scores and score is None:
            replies.append(
                Reply.failed(item_error(f"{self.facts.metric} is not between 0 and 1. Choose another with :metric=."))
            )
            return "error", None
        return "scored", score


def _why_unmeasured(replies: list[Reply]) -> Cause | None:
    return next(filter(None, (reply.why_unmeasured for reply in replies)), None)


def _evaluate(loaded: LoadedTask, as_chat: bool, answerer: Answerer, seed: int) -> tuple[Any, TargetLM]:
    from lm_eval.evaluator import evaluate

    lm = TargetLM(answerer, seed, loaded.options.max_new_tokens)
    # lm-eval seeds the global generators too, since some tasks draw on them.
    with _ONE_AT_A_TIME, seeded_generators(0), quiet_lm_eval():
        for task in loaded.subtasks.values():
            task.set_fewshot_seed(_FEWSHOT_SEED)
        output = evaluate(
            lm,
            {"tasks": loaded.subtasks, "groups": {}},
            samples=loaded.samples,
            bootstrap_iters=0,
            apply_chat_template=as_chat,
            fewshot_as_multiturn=as_chat,
            confirm_run_unsafe_code=loaded.options.unsafe_code,
        )
    return output, lm


def _is_fraction(value: Any) -> bool:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    return isinstance(value, numbers.Real) and 0 <= float(value) <= 1


def _main_score(loaded: LoadedTask, subtask: str, rows: list[dict[str, Any]]) -> tuple[str, str] | None:
    """The first metric that is a mean of scores per item, where higher is better."""
    task, options = loaded.subtasks[subtask], loaded.options
    filters = list(dict.fromkeys(row["filter"] for row in rows))
    metrics = [
        metric
        for metric, aggregate in task.aggregation().items()
        if getattr(aggregate, "__name__", "") in ("mean", "nanmean") and task.higher_is_better().get(metric)
        if all(_is_fraction(row.get(metric)) for row in rows)
    ]
    for kind, wanted, known in (("metric", options.metric, metrics), ("filter", options.filter, filters)):
        if wanted and wanted not in known:
            raise HarnessError(f"'{subtask}' has no usable {kind} '{wanted}'. Choose from: {', '.join(known)}.")
    chosen_filter = options.filter or (_PREFERRED_FILTER if _PREFERRED_FILTER in filters else filters[0])
    return (options.metric or metrics[0], chosen_filter) if metrics else None


def _aggregates(results: dict[str, dict[str, Any]]) -> dict[str, float]:
    return {
        f"{task}/{name}": float(value)
        for task, metrics in results.items()
        for name, value in metrics.items()
        if "," in name and isinstance(value, numbers.Real) and math.isfinite(value)
    }
