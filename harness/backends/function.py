"""Any Python function as the model, so that a whole application can be measured."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from harness.backends.base import Backend, cut_at_stop
from harness.backends.reasoning import split_reasoning, with_parts
from harness.support.errors import HarnessError, NotApplicable
from harness.support.faults import FAULTS, item_error_of
from harness.vocabulary.chat import Likelihood, Reply, Request, TopLogprobs


class FunctionBackend(Backend):
    """Calls a Python function for each request.

    A function whose first parameter is `messages` gets the chat as a list of dicts. Any other gets one string.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_chat = next(iter(inspect.signature(function).parameters), "") == "messages"

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        for index, request in enumerate(requests):
            clock = time.perf_counter()
            try:
                reply = self._answer(request)
            except FAULTS as error:
                reply = Reply.failed(item_error_of(error))
            yield index, replace(reply, cost=replace(reply.cost, seconds=time.perf_counter() - clock))

    def loglikelihood(
        self, requests: Sequence[Request], continuations: Sequence[str]
    ) -> Iterator[tuple[int, Likelihood]]:
        return self.text_likelihood(continuations)

    def text_likelihood(self, texts: Sequence[str]) -> Iterator[tuple[int, Likelihood]]:
        raise NotApplicable(self.why_unsupported("logprobs"))

    def top_logprobs(self, requests: Sequence[Request], k: int) -> Iterator[tuple[int, TopLogprobs]]:
        raise NotApplicable(self.why_unsupported("top_logprobs"))

    def why_unsupported(self, capability: str) -> str | None:
        return None if capability == "generate" else "a function only answers chats"

    def _answer(self, request: Request) -> Reply:
        if request.prefill:
            raise HarnessError(f"Cannot prefill a reply: {self.why_unsupported('prefill')}.")
        chat = [{"role": message.role, "content": message.content} for message in request.messages]
        answer = self._function(chat if self._takes_chat else request.plain_text)
        if inspect.iscoroutine(answer):
            answer = asyncio.run(answer)
        if not isinstance(answer, str | Reply):
            raise HarnessError(f"The function returned a {type(answer).__name__}; return a string or a harness.Reply.")
        reply = Reply(answer) if isinstance(answer, str) else answer
        if not reply.reasoning:
            reply = with_parts(reply, split_reasoning(reply.text))
        return replace(reply, text=cut_at_stop(reply.text, request.stop).encode(errors="replace").decode())
