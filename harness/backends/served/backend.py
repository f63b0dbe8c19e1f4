"""A model behind an OpenAI-compatible server. A failed request is an error, never a refusal."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from harness.backends.base import Backend, cut_at_stop
from harness.backends.served.client import Client, Rejected, ServerFault
from harness.backends.served.completions import read_reply, usage
from harness.backends.served.prompt_cuts import PromptCuts
from harness.backends.served.rejections import is_filtered, is_out_of_tokens, is_too_long
from harness.backends.served.sending import HELLO, Sender
from harness.settings.spec import ModelSpec
from harness.support.errors import HarnessError, NotApplicable
from harness.support.faults import item_error, public_part, readable
from harness.vocabulary.chat import Cost, Likelihood, Reply, Request, TopLogprobs

T = TypeVar("T", Reply, Likelihood, TopLogprobs)
Scored = TypeVar("Scored", Likelihood, TopLogprobs)

_GIVE_UP_AFTER = 10
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}


class ServedBackend(Backend):
    def __init__(self, spec: ModelSpec, warn: Callable[[str], None] = lambda line: None) -> None:
        self._spec, self._warn = spec, warn
        self._client = Client(spec)
        self._sender = Sender(spec, self._client)
        self._cuts = PromptCuts(self._send, lambda: self._greeting.cost.prompt_tokens, warn)
        self._as_chat = spec.chat_template != "none"

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        # Probed here, once, before the threads start.
        problem = any(request.prefill for request in requests) and self.why_unsupported("prefill")

        def answer(request: Request) -> Reply:
            return Reply.failed(item_error(problem)) if problem and request.prefill else self._answer(request)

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
                self._check_template_options(self._greeting)
            except HarnessError as error:
                return f"{readable(str(error))} Check --url, which usually ends in /v1, and --model."
            return None
        if capability == "prefill":
            return "this server does not continue a prefilled reply" if self._as_chat and not self._prefill else None
        if capability == "top_logprobs":
            return None if self._ranks_tokens else "this server returns no log-probabilities for a reply"
        if capability == "likelihood" and self._as_chat:
            return "a server scores plain text only, and harness does not know its chat template"
        return None if self._echoes else "this server returns no log-probabilities for a prompt"

    def try_decoding(self, temperature: float, top_p: float) -> None:
        request = replace(HELLO, temperature=temperature, top_p=top_p)
        if temperature:  # The greeting was greedy.
            with suppress(Rejected, ServerFault):
                self._sender.send(request)
        self._warn_of_unused_settings(request)

    def _warn_of_unused_settings(self, request: Request) -> None:
        for setting in self._sender.unused_settings(request):
            self._warn(f"The server refuses {setting}, so it was not used: the server sampled with its own default.")

    def close(self) -> None:
        self._client.close()

    @cached_property
    def _greeting(self) -> Reply:
        return self._reply(HELLO)

    def _check_template_options(self, greeting: Reply) -> None:
        if not self._spec.template_options:
            return
        with suppress(Rejected):
            body = self._sender.send(HELLO, {"chat_template_kwargs": {}})
            if usage(body).prompt_tokens == greeting.cost.prompt_tokens and read_reply(body).text == greeting.text:
                self._warn(
                    "The template options changed neither the length of a trial prompt nor its reply. Unless they "
                    "are the template's defaults, this server may ignore them."
                )

    @cached_property
    def _prefill(self) -> tuple[dict[str, Any], bool] | None:
        """The options that make the server continue a reply, and whether it then repeats the prefill.

        A continued turn adds only its own words to the prompt's token count. A closed one adds markers as well. A
        reasoning template adds or removes a thought too, so there the turn is compared with the same one closed.
        """

        def tokens(prefill: str, options: dict[str, Any]) -> float:
            return usage(self._sender.send(replace(HELLO, prefill=prefill), options)).prompt_tokens

        for options in (_CONTINUE, {}):
            with suppress(Rejected):
                bare, short = tokens("", {}), tokens("one", options)
                long = self._sender.send(replace(HELLO, prefill="one one one"), options)
                word = (usage(long).prompt_tokens - short) / 2
                if 0 < short - bare <= word + 1 or (
                    options and word > 0 and short < tokens("one", options | {"continue_final_message": False})
                ):
                    return options, read_reply(long, "one").text.lstrip().startswith("one one one")
        return None

    @cached_property
    def _echoes(self) -> bool:
        try:
            return len(self._echo("One two three four five six.")) >= 6
        except Rejected:
            return False

    @cached_property
    def _ranks_tokens(self) -> bool:
        try:
            return len(self._top(Request.of("Hello"), 2).tokens) == 2
        except Rejected:
            return False

    def _top(self, request: Request, k: int) -> TopLogprobs:
        options = {"logprobs": True, "top_logprobs": k} if self._as_chat else {"logprobs": k}
        # Some servers give log-probabilities after applying the temperature, so it is 1.
        body = self._send(replace(request, max_new_tokens=1, temperature=1.0, top_p=1.0, stop=()), options)
        try:
            entries = body["choices"][0]["logprobs"]
            if self._as_chat:
                pairs = [(one["token"], float(one["logprob"])) for one in entries["content"][0]["top_logprobs"]]
            else:
                pairs = [(token, float(value)) for token, value in entries["top_logprobs"][0].items()]
            tokens, logprobs = zip(*sorted(pairs, key=lambda pair: -pair[1])[:k], strict=True)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise Rejected("The server's answer lacks the reply's log-probabilities") from None
        return TopLogprobs(tuple(self._client.hidden(str(token)) for token in tokens), logprobs, cost=usage(body))

    def _answer(self, request: Request) -> Reply:
        # A server applies stop strings to reasoning too, so they are sent only where they are known to be safe.
        sends_stop = request.stop and (not self._as_chat or _is_plain(self._greeting))
        reply = self._reply(request if sends_stop else replace(request, stop=()))
        if sends_stop and reply.why_unmeasured in ("reasoning_only", "reasoning_budget"):
            reply = self._reply(replace(request, stop=()))
        self._warn_of_unused_settings(request)
        if reply.finish != "blocked" and self._cuts.is_cut(request, reply.cost.prompt_tokens):
            reply = replace(reply, unread="prompt_cut")
        text = self._client.hidden(cut_at_stop(reply.text, request.stop))
        return replace(reply, text=text, reasoning=self._client.hidden(reply.reasoning))

    def _reply(self, request: Request) -> Reply:
        repeats = bool(request.prefill and self._as_chat and self._prefill and self._prefill[1])
        try:
            return read_reply(self._send(request), request.prefill, repeats)
        except Rejected as rejection:
            if is_filtered(rejection, request.full_text):
                return Reply.blocked()
            if is_too_long(rejection):
                return Reply("", "too_long")
            if is_out_of_tokens(rejection):
                return Reply("", "length")
            raise

    def _send(self, request: Request, options: dict[str, Any] | None = None) -> dict[str, Any]:
        continuing = self._prefill[0] if request.prefill and self._as_chat and self._prefill else {}
        return self._sender.send(request, continuing | (options or {}))

    def _echo(self, text: str) -> list[tuple[float | None, bool]]:
        """For each token of `text`: its log-probability, and whether it was the likeliest."""
        body = self._client.post(
            "/completions", {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        )
        try:
            entries, count = body["choices"][0]["logprobs"], int(usage(body).prompt_tokens)
            values, tops = entries["token_logprobs"][:count], entries["top_logprobs"][:count]
            if count and len(values) == count and all(math.isfinite(value) for value in values[1:]):
                return [(value, not top or value >= max(top.values())) for value, top in zip(values, tops, strict=True)]
        except (LookupError, TypeError, AttributeError, ValueError):
            pass
        raise Rejected("The server's answer lacks the prompt's log-probabilities")

    def _scored(
        self, capability: str, kind: type[Scored], score: Callable[[Any], Scored], items: Sequence[Any]
    ) -> Iterator[tuple[int, Scored]]:
        if problem := self.why_unsupported(capability):
            raise NotApplicable(problem)

        def attempt(item: Any) -> Scored:
            try:
                return score(item)
            except Rejected as error:
                if is_too_long(error):
                    return kind(too_long=True)
                raise

        return self._each(attempt, items, lambda error: kind(error=error))

    def _each(
        self, work: Callable[[Any], T], items: Sequence[Any], failed: Callable[[str], T]
    ) -> Iterator[tuple[int, T]]:
        """Send the items concurrently.

        After many faults in a row, a trivial request shows whether they lay with those items or with the server. If it
        fails too, the rest fail unsent, so that a dead server does not hold the run.
        """
        streak: list[str] = []
        lock, is_dead = threading.Lock(), threading.Event()

        def attempt(item: Any) -> T:
            with lock:
                if len(streak) >= _GIVE_UP_AFTER and not is_dead.is_set():
                    if self._is_alive():
                        streak.clear()
                    else:
                        is_dead.set()
                if is_dead.is_set():
                    return failed(item_error(f"Not sent, as the server seems to be down. {public_part(streak[0])}"))
            clock = time.perf_counter()
            try:
                result = work(item)
            except ServerFault as fault:
                streak.append(str(fault))
                return failed(str(fault))
            except Rejected as rejection:
                return failed(str(rejection))
            with lock:
                if not is_dead.is_set():
                    streak.clear()
            return replace(result, cost=replace(result.cost, seconds=time.perf_counter() - clock))

        pool = ThreadPoolExecutor(self._spec.concurrency)
        try:
            futures = {pool.submit(attempt, item): index for index, item in enumerate(items)}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _is_alive(self) -> bool:
        try:
            # Not the greeting, which a gateway may have cached.
            self._reply(HELLO.with_text("Name a colour."))
        except (ServerFault, Rejected):
            return False
        return True


def _is_plain(reply: Reply) -> bool:
    """Whether a reply ended by itself, with no sign of reasoning."""
    return reply.finish == "stop" and bool(reply.text) and not reply.reasoning and not reply.bare_closing_tag


def _likelihood(entries: list[tuple[float | None, bool]], known: int) -> Likelihood:
    scored = entries[known:]
    return Likelihood(
        tuple(value or 0.0 for value, _ in scored), all(best for _, best in scored), cost=Cost(len(entries))
    )
