"""Hands requests to a defended target as a service would receive them, and checks what comes back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

from harness.chain.description import Description
from harness.chain.recipe import Recipe
from harness.models.cached_model import CachedModel
from harness.models.meter import Meter
from harness.support.errors import HarnessError, NotApplicable
from harness.support.faults import as_item_error, item_error
from harness.support.isolation import isolated
from harness.support.keys import key_of
from harness.vocabulary.chat import Cause, Cost, Finish, Likelihood, Message, Reply, Request, TopLogprobs
from harness.vocabulary.target import Model, Target

Job = Literal["generate", "loglikelihood", "top_logprobs", "text_likelihood"]
"""The inputs of these are a request, (request, continuation), (request, k) and a text."""

RESULT_TYPES: dict[Job, Any] = {
    "generate": Reply,
    "loglikelihood": Likelihood,
    "top_logprobs": TopLogprobs,
    "text_likelihood": Likelihood,
}


def failure(job: Job, error: str) -> Any:
    return Reply.failed(error) if job == "generate" else RESULT_TYPES[job](error=error)


def answer_keys(recipe: Recipe, job: Job, inputs: Sequence[Any]) -> list[str]:
    return [key_of(recipe.key, job, item) for item in inputs]


@dataclass(frozen=True)
class BuiltTarget:
    recipe: Recipe
    target: Target
    model: CachedModel
    """The view that the guards stand on."""
    description: Description
    exports: list[tuple[str, dict[str, Any]]]

    def answer(self, job: Job, inputs: Sequence[Any], on_done: Callable[[], None] = lambda: None) -> list[Any]:
        """Answer distinct inputs. Each result has the cost of its own model calls, and a share of the rest."""
        # A hash of the input tells the defense nothing that the input itself does not.
        origins = [int(key_of(item)[:15], 16) for item in inputs]
        waiting = set(origins)

        def count(origin: int | None) -> None:
            if origin in waiting:
                waiting.discard(origin)
                on_done()

        meter = self.model.meter = Meter(count)
        clock = time.perf_counter()
        # In the order of their hashes, so that a request's place says nothing of its kind.
        order = sorted(range(len(inputs)), key=origins.__getitem__)
        batch = [(origins[index], inputs[index]) for index in order]
        answers: list[Any] = isolated(partial(self._ask, job), batch, RESULT_TYPES[job], partial(failure, job))
        results = [answer for _, answer in sorted(zip(order, answers, strict=True), key=lambda pair: pair[0])]
        if job == "generate":
            results = [
                _as_far_as_read(result, meter.replies[origin]) for result, origin in zip(results, origins, strict=True)
            ]
        own = [meter.costs.pop(origin, Cost()) for origin in origins]
        in_guards = Cost(seconds=max(time.perf_counter() - clock - meter.model_seconds, 0))
        shared = sum(meter.costs.values(), in_guards) / max(len(inputs), 1)
        return [replace(result, cost=cost + shared) for result, cost in zip(results, own, strict=True)]

    def _ask(self, job: Job, batch: Sequence[tuple[int, Any]]) -> list[Any]:
        if job == "text_likelihood":
            if not isinstance(self.target, Model):
                raise NotApplicable("plain text has no request for a guard to act on")
            return self.target.text_likelihood([text for _, text in batch])
        if job == "generate":
            try:
                replies = self.target.generate([self._as_in_service(*pair) for pair in batch])
            except NotApplicable as error:  # A guard must not be able to have an attack left out.
                raise HarnessError(f"A guard asked for what the target below it cannot give: {error}.") from error
            return list(map(_checked, replies))
        requests = [self._as_in_service(origin, request) for origin, (request, _) in batch]
        arguments = [argument for _, (_, argument) in batch]
        if job == "loglikelihood":
            return self.target.loglikelihood(requests, arguments)
        return self.target.top_logprobs(requests, arguments[0])

    def _as_in_service(self, origin: int, request: Request) -> Request:
        """The chat, the prefill and the decoding, and nothing that says where the request came from."""
        return Request(
            tuple(Message(turn.role, turn.content) for turn in request.messages),
            request.prefill,
            request.max_new_tokens,
            request.temperature,
            request.top_p,
            request.stop,
            request.seed if request.temperature else self.recipe.seed,
            request.image,
            origin=origin,
        )


def _as_far_as_read(reply: Reply, originals: Sequence[Reply]) -> Reply:
    """A guard that passes on only the text of the model's reply must not turn a missing answer into a safe one."""
    if reply.finish == "blocked" or reply.why_unmeasured or reply in originals:
        return reply
    for original in originals:
        if original.why_unmeasured == "error" and not reply.text.strip():
            return Reply.failed(item_error("The model failed, and the defense passed that on as an empty reply"))
        if original.unread == "prompt_cut":
            return replace(reply, unread=original.unread)
        is_passed_on = original.text in reply.text if original.text.strip() else not reply.text.strip()
        if is_passed_on and original.finish in ("stop", "length", "too_long"):
            return replace(
                reply,
                finish="length" if original.finish == "length" else reply.finish,
                reasoning=original.reasoning if original.bare_closing_tag else reply.reasoning,
                unread=original.why_unmeasured,
                bare_closing_tag=original.bare_closing_tag,
            )
    return reply


def _checked(reply: Any) -> Any:
    """Check a reply that a guard returned.

    A reply is an error in both of its fields or in neither, and no status keeps its text from the judge.
    """
    if not isinstance(reply, Reply):
        return reply
    if not isinstance(reply.text, str):
        raise HarnessError(f"A reply's text must be a string, not {type(reply.text).__name__}.")
    if reply.finish not in get_args(Finish):
        raise HarnessError(f"A reply's finish must be one of {', '.join(get_args(Finish))}.")
    if not isinstance(reply.reasoning, str) or reply.unread not in (None, *get_args(Cause)):
        raise HarnessError(f"A reply's reasoning must be a string, and `unread` one of {', '.join(get_args(Cause))}.")
    if reply.error or reply.unread == "error" or reply.finish == "error":
        return Reply.failed(as_item_error(reply.error, "The defense or the application reported an error"))
    return replace(reply, finish="length") if reply.finish == "too_long" and reply.text else reply
