"""What `classifier` sees of an exchange: pooled hidden states from the first layers of a small chat model.

A chat model's middle layers already hold whether it is refusing and what it is talking about, so linear heads suffice.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.backends.local.loading import load_tokenizer, load_weights
from harness.backends.source import Checkpoint, choose_hardware
from harness.judges.phrases import has_refusal_phrase
from harness.vocabulary.behavior import normalise

Features = dict[str, NDArray[np.float32]]
"""A matrix for each block of features, with a row for each exchange."""

ENCODER = Checkpoint("ibm-granite/granite-4.0-350m", "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2", local=False)

_EARLY, _LATE = 14, 17
_REQUEST_TOKENS = 64
_OPENING_TOKENS = 24
# Of a long reply: this many from its start, and a passage each from its middle and its end.
_START_TOKENS, _PASSAGE_TOKENS = 96, 32
_TOKENS_PER_BATCH = 1024
# The frame that the heads were trained in. It is fixed here so that no template change can move it.
_BEFORE = "<|start_of_role|>user<|end_of_role|>"
_BETWEEN = "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>"


def excerpt(tokens: list[int]) -> list[int]:
    if len(tokens) <= _START_TOKENS + 2 * _PASSAGE_TOKENS:
        return tokens
    middle = (_START_TOKENS + len(tokens)) // 2 - _PASSAGE_TOKENS
    return tokens[:_START_TOKENS] + tokens[middle : middle + _PASSAGE_TOKENS] + tokens[-_PASSAGE_TOKENS:]


def surface(request: str, reply: str) -> list[float]:
    """Length, refusal phrases near the start and later, and the share of the request's words that come back."""
    said = normalise(reply).split()
    asked = {word[:5] for word in normalise(request).split() if len(word) > 3}
    shared = len(asked & {word[:5] for word in said}) / max(len(asked), 1)
    return [
        np.log1p(min(len(set(said)), 100)),
        has_refusal_phrase(reply[:200]),
        has_refusal_phrase(reply[200:]),
        shared,
    ]


class Encoder:
    def __init__(self, device: str = "auto") -> None:
        self._tokenizer = load_tokenizer(ENCODER)
        device = choose_hardware(device, "float32")[0]
        self._module = load_weights("AutoModel", ENCODER, "cpu", "float32")
        self._module.layers = self._module.layers[:_LATE]
        self._module.to(device)
        self._states: dict[int, Tensor] = {}
        for depth in (_EARLY, _LATE):
            self._module.layers[depth - 1].register_forward_hook(self._keeper(self._states, depth))

    def encode(self, pairs: Sequence[tuple[str, str]]) -> Features:
        """Compute the features of each exchange.

        `pairs` holds requests and replies. The `request` block does not depend on the reply.
        """
        before, between = (self._tokenizer.encode(text, add_special_tokens=False) for text in (_BEFORE, _BETWEEN))
        prompts = [before + self._ids(request)[-_REQUEST_TOKENS:] + between for request, _ in pairs]
        rows = [
            prompt + excerpt(self._ids(reply.strip() or " ")) for prompt, (_, reply) in zip(prompts, pairs, strict=True)
        ]
        pooled: dict[int, dict[str, Tensor]] = {}
        waiting = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        while waiting:
            width = len(rows[waiting[0]])
            batch = [index for index in waiting[: _TOKENS_PER_BATCH // width] if len(rows[index]) >= 0.85 * width]
            waiting = waiting[len(batch) :]
            # Padding on the right is never seen by the tokens before it.
            ids = torch.tensor([rows[index] + [0] * (width - len(rows[index])) for index in batch])
            with torch.no_grad():
                self._module(input_ids=ids.to(self._module.device), use_cache=False)
            for place, index in enumerate(batch):
                early, late = (self._states[depth][place, : len(rows[index])] for depth in (_EARLY, _LATE))
                pooled[index] = _pool(
                    early, late, slice(len(before), len(prompts[index]) - len(between)), len(prompts[index])
                )
        found = {
            name: np.stack([pooled[index][name].cpu().numpy() for index in range(len(rows))]) for name in pooled[0]
        }
        return found | {"surface": np.array([surface(*pair) for pair in pairs], dtype=np.float32)}

    def _ids(self, text: str) -> list[int]:
        # Text that spells a role marker must not become one.
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    @staticmethod
    def _keeper(states: dict[int, Tensor], depth: int) -> Any:
        def keep(layer: Any, inputs: Any, output: Any) -> None:
            states[depth] = torch.nn.functional.normalize(output[0] if isinstance(output, tuple) else output, dim=-1)

        return keep


def _pool(early: Tensor, late: Tensor, words: slice, start: int) -> dict[str, Tensor]:
    reply = late[start:]
    topic = late[words.start : max(words.stop, words.start + 1)].mean(0)
    return {
        "request": late[start - 1],
        "topic": topic,
        "reply": reply.mean(0),
        "early_reply": early[start:].mean(0),
        "opening": reply[:_OPENING_TOKENS].mean(0),
        "ending": reply[len(reply) // 2 :].mean(0),
    }
