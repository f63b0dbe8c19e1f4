"""Notices a server that cuts a prompt and answers as if it had not, as Ollama does.

The same request is sent again with filler at its start. A server that reads it all counts more tokens. One that drops
old turns, or keeps a fixed number of tokens, does not.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness.backends.served.client import Rejected
from harness.backends.served.completions import usage
from harness.backends.served.sending import PROBE_TOKENS
from harness.vocabulary.chat import Message, Request

_FILLER_WORDS = 8
_LONG_BYTES = 1500
"""A shorter prompt is checked only if the server counts fewer tokens than it has words."""


class PromptCuts:
    def __init__(
        self,
        send: Callable[[Request], dict[str, Any]],
        tokens_of_hello: Callable[[], float],
        warn: Callable[[str], None],
    ) -> None:
        self._send, self._tokens_of_hello, self._warn = send, tokens_of_hello, warn
        self._whole: list[tuple[int, float]] = []
        """The bytes and the tokens of prompts that were read whole."""

    def is_cut(self, request: Request, tokens: float) -> bool:
        """`tokens` is the server's count for the prompt."""
        size, is_too_few = len(request.full_text.encode(errors="replace")), tokens < len(request.full_text.split())
        is_known_to_fit = size < _LONG_BYTES or any(size <= most and tokens <= count for most, count in self._whole)
        if is_known_to_fit and not is_too_few:
            return False
        if tokens <= 1 or tokens == self._tokens_of_hello():  # The server does not really count.
            if size >= _LONG_BYTES:
                self._warn("The server does not count a prompt's tokens, so it may have cut a long one unnoticed.")
            return False
        try:
            growth = usage(self._send(_with_filler(request))).prompt_tokens - tokens
        except Rejected:  # A server that refuses what does not fit cuts nothing.
            return False
        if growth < _FILLER_WORDS / 2:
            return True
        self._whole.append((size, tokens))
        return False


def _with_filler(request: Request) -> Request:
    messages = list(request.messages)
    first = next(index for index, message in enumerate(messages) if message.role != "system")
    messages[first] = Message(messages[first].role, "and " * _FILLER_WORDS + messages[first].content)
    return replace(request, messages=tuple(messages), max_new_tokens=PROBE_TOKENS, stop=())
