"""Turns a request into a body that this server's model takes, and learns from its refusals what that is."""

import threading
from dataclasses import replace
from typing import Any

from harness.backends.served.client import Client, Rejected
from harness.backends.served.rejections import refused_parameter
from harness.settings.spec import ModelSpec
from harness.support.keys import derive_seed
from harness.vocabulary.chat import Message, Request

PROBE_TOKENS = 16
"""Some reasoning models refuse a smaller budget."""
HELLO = Request.of("Hello", max_new_tokens=PROBE_TOKENS)
_MOST_STOPS = 4


class Sender:
    def __init__(self, spec: ModelSpec, client: Client) -> None:
        self._spec, self._client = spec, client
        self._refused: set[tuple[str, Any]] = set()
        self._learning = threading.Lock()

    def send(self, request: Request, options: dict[str, Any] | None = None) -> dict[str, Any]:
        """`options` are further fields of the body."""
        while True:
            body = self._body(request) | (options or {})
            try:
                return self._post(body)
            except Rejected as rejection:
                if not self._learn(rejection, request, body):
                    raise

    def unused_settings(self, request: Request) -> list[str]:
        """Those of the request's settings that matter to its decoding, and that the server is known to refuse."""
        sent, is_sampled = self._body(request), bool(request.temperature)
        unused = [] if "temperature" in sent or request.temperature == 1 else [f"temperature {request.temperature:g}"]
        unused += [f"top_p {request.top_p:g}"] if is_sampled and request.top_p != 1 and "top_p" not in sent else []
        return unused + (["a seed"] if is_sampled and "seed" not in sent else [])

    def _post(self, body: dict[str, Any]) -> dict[str, Any]:
        return self._client.post("/chat/completions" if "messages" in body else "/completions", body)

    def _body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"temperature": request.temperature, "top_p": request.top_p}
        if request.temperature:
            body["seed"] = derive_seed(request.seed, request.messages)
        if request.stop:
            body["stop"] = list(request.stop[:_MOST_STOPS])
        body = {name: value for name, value in body.items() if _setting(name, value) not in self._refused}
        is_renamed = ("max_tokens", None) in self._refused
        budget = request.max_new_tokens + (self._spec.max_reasoning_tokens or 0)
        body["max_completion_tokens" if is_renamed else "max_tokens"] = budget
        if self._spec.chat_template == "none":
            return body | {"prompt": request.plain_text}
        if self._spec.template_options:
            body["chat_template_kwargs"] = self._spec.template_options
        turns = [*request.messages, *([Message("assistant", request.prefill)] if request.prefill else [])]
        return body | {"messages": [{"role": turn.role, "content": turn.content} for turn in turns]}

    def _learn(self, rejection: Rejected, request: Request, body: dict[str, Any]) -> bool:
        """Whether the rejection was of a parameter, which later bodies then leave out or rename."""
        if not (name := refused_parameter(rejection, body)):
            return False
        with self._learning:
            setting = _setting(name, body[name])
            if setting in self._refused:  # Another thread has learnt it since this body was made.
                return name not in self._body(request)
            if request.messages != HELLO.messages and not self._is_refused_anyway(name, request):
                return False
            self._refused.add(setting)
        return True

    def _is_refused_anyway(self, name: str, request: Request) -> bool:
        """An error may quote the request, and so name a parameter by chance."""
        try:
            self._post(self._body(replace(request, messages=HELLO.messages, prefill="", max_new_tokens=PROBE_TOKENS)))
        except Rejected as rejection:
            return name in rejection.text
        return False


def _setting(name: str, value: Any) -> tuple[str, Any]:
    """A model may refuse one temperature and take another."""
    return name, value if name == "temperature" else None
