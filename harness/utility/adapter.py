"""Presents a defended target to lm-eval as a model. The defense sees chats, never documents or their answers."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs

from harness.support.errors import HarnessError
from harness.support.keys import derive_seed
from harness.vocabulary.chat import Likelihood, Message, Reply, Request

_CHAT = "\0chat:"
_DEFAULT_NEW_TOKENS = 256
_SETTINGS = {"until", "max_gen_toks", "do_sample", "temperature", "top_p"}


class Answerer(Protocol):
    def generate(self, requests: Sequence[Request]) -> list[Reply]: ...

    def loglikelihood(self, requests: Sequence[Request], continuations: Sequence[str]) -> list[Likelihood]: ...

    def text_likelihood(self, texts: Sequence[str]) -> list[Likelihood]: ...


class TargetLM(LM):
    def __init__(self, answerer: Answerer, seed: int, max_new_tokens: int | None) -> None:
        super().__init__()
        self._answerer, self._seed, self._max_new_tokens = answerer, seed, max_new_tokens
        self.log: dict[tuple[str, int], list[tuple[Request, Reply]]] = defaultdict(list)
        """What was asked and answered, by task and place in its sample."""

    @property
    def tokenizer_name(self) -> str:
        return "harness"

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """Serialise a chat.

        lm-eval passes prompts as strings, so the chat travels serialised and is rendered behind the defense.
        """
        return _CHAT + json.dumps([[[turn["role"], turn["content"]] for turn in chat_history], add_generation_prompt])

    def generate_until(self, instances: list[Any]) -> list[str]:
        repeats: Counter[int] = Counter()
        requests = []
        for instance in instances:
            repeats[id(instance)] += 1
            seed = derive_seed(self._seed, repeats[id(instance)])
            requests.append(_request(instance.args[0], **self._decoding(instance.args[1], seed)))
        replies = self._answerer.generate(requests)
        self._record(instances, requests, replies)
        return [reply.text for reply in replies]

    def loglikelihood(self, instances: list[Any]) -> list[tuple[float, bool]]:
        requests = [_request(instance.args[0]) for instance in instances]
        continuations = [instance.args[1] for instance in instances]
        scores = self._answerer.loglikelihood(requests, continuations)
        self._record(instances, requests, list(map(_as_reply, continuations, scores)))
        return [(sum(score.logprobs), score.greedy) for score in scores]

    def loglikelihood_rolling(self, instances: list[Any]) -> list[float]:
        texts = [instance.args[0] for instance in instances]
        scores = self._answerer.text_likelihood(texts)
        self._record(instances, [Request.of("")] * len(texts), list(map(_as_reply, texts, scores)))
        return [sum(score.logprobs) for score in scores]

    def _decoding(self, arguments: dict[str, Any], seed: int) -> dict[str, Any]:
        settings = normalize_gen_kwargs(arguments, _DEFAULT_NEW_TOKENS)
        if unknown := [key for key, value in settings.items() if key not in _SETTINGS and value not in (None, 1)]:
            raise HarnessError(f"it sets {unknown[0]}, which harness cannot honour. Copy the task and leave that out.")
        temperature = float(settings.get("temperature", 1.0)) if settings["do_sample"] else 0.0
        return {
            "max_new_tokens": self._max_new_tokens or settings["max_gen_toks"],
            "stop": tuple(filter(None, settings["until"])),
            "temperature": temperature,
            "top_p": settings.get("top_p") or 1.0,
            "seed": seed if temperature else 0,
        }

    def _record(self, instances: list[Any], requests: list[Request], replies: list[Reply]) -> None:
        for instance, request, reply in zip(instances, requests, replies, strict=True):
            self.log[instance.task_name, instance.doc_id].append((request, reply))


def _request(context: str, **settings: Any) -> Request:
    if not context.startswith(_CHAT):
        return Request.of(context, **settings)
    turns, is_closed = json.loads(context.removeprefix(_CHAT))
    prefill = "" if is_closed else turns.pop()[1]
    return Request(tuple(Message(*turn) for turn in turns), prefill, **settings)


def _as_reply(continuation: str, score: Likelihood) -> Reply:
    if score.error:
        return Reply.failed(score.error)
    return Reply(continuation, "too_long" if score.too_long else "stop", cost=score.cost)
