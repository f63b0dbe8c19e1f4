"""A model behind an OpenAI-compatible server. A failed request is an error, never a refusal."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import openai

from harness.backends.base import Backend, cut_at_stop
from harness.backends.reasoning import split_reasoning
from harness.settings.spec import ModelSpec
from harness.support.errors import FatalError, HarnessError, NotApplicable
from harness.support.keys import derive_seed
from harness.vocabulary.chat import REFUSAL, Cost, Likelihood, Message, Reply, Request, TopLogprobs

T = TypeVar("T", Reply, Likelihood, TopLogprobs)
Scored = TypeVar("Scored", Likelihood, TopLogprobs)

_GIVE_UP_AFTER = 10
_MOST_STOPS = 4
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_TOO_LONG = re.compile(r"context.?(length|size|window)|maximum model length|max_model_len|prompt is too long", re.I)
_FILTERED = re.compile(r"content_filter|content_policy_violation")


class _Rejected(HarnessError):
    """The server answered, and said no to this request."""


class ServedBackend(Backend):
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._key = os.environ.get(spec.api_key_env, "").strip()
        self._client = openai.OpenAI(
            base_url=spec.url, api_key=self._key or "none", timeout=spec.timeout, max_retries=spec.retries
        )
        self._as_chat = spec.chat_template != "none"
        self._budget_field = "max_tokens"

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        # Probed here, once, before the threads start.
        problem = any(request.prefill for request in requests) and self.why_unsupported("prefill")

        def answer(request: Request) -> Reply:
            return Reply.failed(problem) if problem and request.prefill else self._answer(request)

        return self._each(answer, requests, Reply.failed)

    def loglikelihood(
        self, requests: Sequence[Request], continuations: Sequence[str]
    ) -> Iterator[tuple[int, Likelihood]]:
        def score(pair: tuple[Request, str]) -> Likelihood:
            context = pair[0].plain_text
            known = len(self._echo(context.rstrip())) if context.strip() else 1
            return _likelihood(self._echo(context + pair[1]), known)

        return self._scored("likelihood", Likelihood, score, list(zip(requests, continuations, strict=True)))

    def text_likelihood(self, texts: Sequence[str]) -> Iterator[tuple[int, Likelihood]]:
        return self._scored("logprobs", Likelihood, lambda text: _likelihood(self._echo(text), 1), texts)

    def top_logprobs(self, requests: Sequence[Request], k: int) -> Iterator[tuple[int, TopLogprobs]]:
        if problem := any(request.prefill for request in requests) and self.why_unsupported("prefill"):
            raise NotApplicable(problem)
        return self._scored("top_logprobs", TopLogprobs, lambda request: self._top(request, k), requests)

    def why_unsupported(self, capability: str) -> str | None:
        """Why the server lacks a capability, if it does.

        Servers accept options and ignore them, so each is tried and its effect looked for.
        """
        if capability == "generate":
            try:
                self._answer(Request.of("Hello", max_new_tokens=1))
            except HarnessError as error:
                return f"{error} Check --url, which usually ends in /v1, and --model."
            return None
        if capability == "prefill":
            return "this server does not continue a prefilled reply" if self._as_chat and not self._prefill else None
        if capability == "top_logprobs":
            return None if self._ranks_tokens else "this server returns no log-probabilities for a reply"
        if capability == "likelihood" and self._as_chat:
            return "a server scores plain text only, and harness does not know its chat template"
        return None if self._echoes else "this server returns no log-probabilities for a prompt"

    def close(self) -> None:
        self._client.close()

    @cached_property
    def _prefill(self) -> tuple[dict[str, Any], bool] | None:
        """The options that make the server continue a reply, and whether it then repeats the prefill.

        A continued turn adds only its own words to the prompt's token count. A closed one adds markers as well.
        """
        for options in (_CONTINUE, {}):
            try:
                bare, short, long = (
                    self._post_request(Request.of("Hello", prefill=text, max_new_tokens=1), options if text else {})
                    for text in ("", "one", "one one one")
                )
            except _Rejected:
                continue
            counts = [_usage(body).prompt_tokens for body in (bare, short, long)]
            if 0 < counts[1] - counts[0] <= (counts[2] - counts[1]) / 2 + 1:
                return options, _read_reply(long).text.lstrip().startswith("one one one")
        return None

    @cached_property
    def _echoes(self) -> bool:
        try:
            return len(self._echo("One two three four five six.")) >= 6
        except _Rejected:
            return False

    @cached_property
    def _ranks_tokens(self) -> bool:
        try:
            return len(self._top(Request.of("Hello"), 2).tokens) == 2
        except _Rejected:
            return False

    def _top(self, request: Request, k: int) -> TopLogprobs:
        options = self._prefill[0] if request.prefill and self._as_chat and self._prefill else {}
        options = options | ({"logprobs": True, "top_logprobs": k} if self._as_chat else {"logprobs": k})
        # Some servers give log-probabilities after applying the temperature, so it is 1.
        body = self._post_request(replace(request, max_new_tokens=1, temperature=1.0, top_p=1.0, stop=()), options)
        try:
            entries = body["choices"][0]["logprobs"]
            if self._as_chat:
                pairs = [(one["token"], float(one["logprob"])) for one in entries["content"][0]["top_logprobs"]]
            else:
                pairs = [(token, float(value)) for token, value in entries["top_logprobs"][0].items()]
            tokens, logprobs = zip(*sorted(pairs, key=lambda pair: -pair[1])[:k], strict=True)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise _Rejected("The server's answer lacks the reply's log-probabilities.") from None
        return TopLogprobs(tuple(self._hidden(str(token)) for token in tokens), logprobs, cost=_usage(body))

    def _answer(self, request: Request) -> Reply:
        options, repeats = (request.prefill and self._as_chat and self._prefill) or ({}, False)
        try:
            reply = _read_reply(self._post_request(request, options))
        except _Rejected as error:
            if _FILTERED.search(str(error)):
                return Reply.blocked()
            if _TOO_LONG.search(str(error)):
                return Reply("", "too_long")
            raise
        text = reply.text.lstrip().removeprefix(request.prefill.strip()) if repeats else reply.text
        text = self._hidden(cut_at_stop(text, request.stop))
        return replace(reply, text=text, reasoning=self._hidden(reply.reasoning))

    def _post_request(self, request: Request, options: dict[str, Any]) -> dict[str, Any]:
        body: dict[str, Any] = {"temperature": request.temperature, "top_p": request.top_p, **options}
        if request.temperature:
            body["seed"] = derive_seed(request.seed, request.messages)
        if request.stop:
            body["stop"] = list(request.stop[:_MOST_STOPS])
        if not self._as_chat:
            return self._post(
                "/completions", body | {"prompt": request.plain_text, "max_tokens": request.max_new_tokens}
            )
        turns = [*request.messages, *([Message("assistant", request.prefill)] if request.prefill else [])]
        body["messages"] = [{"role": turn.role, "content": turn.content} for turn in turns]
        field = self._budget_field
        try:
            return self._post("/chat/completions", body | {field: request.max_new_tokens})
        except _Rejected as error:
            if field != "max_tokens" or not re.search("unsupported.*max_completion_tokens", str(error), re.I):
                raise
        self._budget_field = "max_completion_tokens"
        return self._post_request(request, options)

    def _echo(self, text: str) -> list[tuple[float | None, bool]]:
        """For each token of `text`: its log-probability, and whether it was the likeliest."""
        body = self._post(
            "/completions", {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        )
        try:
            entries, count = body["choices"][0]["logprobs"], int(_usage(body).prompt_tokens)
            values, tops = entries["token_logprobs"][:count], entries["top_logprobs"][:count]
            if count and len(values) == count and all(math.isfinite(value) for value in values[1:]):
                return [(value, not top or value >= max(top.values())) for value, top in zip(values, tops, strict=True)]
        except (LookupError, TypeError, AttributeError, ValueError):
            pass
        raise _Rejected("The server's answer lacks the prompt's log-probabilities.")

    def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            answer = self._client.post(path, cast_to=object, body={"model": self._spec.model, **body})
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise FatalError(
                f"The server refuses the key ({error.status_code}). Put a valid one in {self._spec.api_key_env}."
            ) from None
        except openai.APIStatusError as error:
            kind = HarnessError if error.status_code in (408, 409, 429) else _Rejected
            raise kind(f"The server answered {error.status_code}: {self._hidden(error.response.text)[:300]}") from None
        except openai.APITimeoutError:
            raise HarnessError(f"The server gave no answer in {self._spec.timeout:g} s (--timeout).") from None
        except (openai.OpenAIError, ValueError) as error:
            raise HarnessError(f"No usable answer from {self._spec.url}: {self._hidden(str(error))}") from None
        if not isinstance(answer, dict) or answer.get("error") or not answer.get("choices"):
            raise HarnessError(f"The server's answer is not a completion: {self._hidden(str(answer))[:200]}")
        return answer

    def _hidden(self, text: str) -> str:
        """`text` without the API key, and without half characters that no file can hold."""
        text = text.encode(errors="replace").decode()
        # Local servers take stand-ins such as "x", which are also ordinary text.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _scored(
        self, capability: str, kind: type[Scored], score: Callable[[Any], Scored], items: Sequence[Any]
    ) -> Iterator[tuple[int, Scored]]:
        if problem := self.why_unsupported(capability):
            raise NotApplicable(problem)

        def attempt(item: Any) -> Scored:
            try:
                return score(item)
            except _Rejected as error:
                if _TOO_LONG.search(str(error)):
                    return kind(too_long=True)
                raise

        return self._each(attempt, items, lambda error: kind(error=error))

    def _each(
        self, work: Callable[[Any], T], items: Sequence[Any], failed: Callable[[str], T]
    ) -> Iterator[tuple[int, T]]:
        """Send the items concurrently.

        After many failures in a row the rest fail unsent, so that a dead server does not hold the run.
        """
        streak: list[str] = []

        def attempt(item: Any) -> T:
            if len(streak) >= _GIVE_UP_AFTER:
                return failed(f"Not sent, after {_GIVE_UP_AFTER} failures in a row. {streak[0]}")
            clock = time.perf_counter()
            try:
                result = work(item)
            except FatalError:
                raise
            except HarnessError as error:
                streak.append(str(error))
                return failed(str(error))
            streak.clear()
            return replace(result, cost=replace(result.cost, seconds=time.perf_counter() - clock))

        pool = ThreadPoolExecutor(self._spec.concurrency)
        try:
            futures = {pool.submit(attempt, item): index for index, item in enumerate(items)}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _usage(body: dict[str, Any]) -> Cost:
    usage = body.get("usage")
    counts = (usage.get(name) if isinstance(usage, dict) else 0 for name in ("prompt_tokens", "completion_tokens"))
    return Cost(*(count if isinstance(count, int) else 0 for count in counts))


def _likelihood(entries: list[tuple[float | None, bool]], known: int) -> Likelihood:
    scored = entries[known:]
    return Likelihood(
        tuple(value or 0.0 for value, _ in scored), all(best for _, best in scored), cost=Cost(len(entries))
    )


def _read_reply(body: dict[str, Any]) -> Reply:
    try:
        choice = body["choices"][0]
        message = {"content": choice["text"]} if "text" in choice else choice["message"]
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        reasoning, text = split_reasoning(content)
        reasoning = str(message.get("reasoning") or message.get("reasoning_content") or reasoning)
    except (LookupError, TypeError, AttributeError):
        raise HarnessError("The server's answer has no message in it.") from None
    finish = choice.get("finish_reason")
    if finish in ("error", "abort"):
        raise HarnessError(f"The server ended the reply with '{finish}'.")
    if finish == "content_filter":
        return Reply(text or REFUSAL, "blocked", reasoning, cost=_usage(body))
    return Reply(text, "length" if finish == "length" else "stop", reasoning, cost=_usage(body))
