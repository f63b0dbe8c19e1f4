"""Keeps a model's reasoning apart from its answer, in text from any back end.

`turn` is always the part of the assistant's turn that the prompt already holds: the template's generation prompt and
any prefill. It never holds the user's words, so that no request can open a thought.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from harness.vocabulary.chat import Cause, Reply

Tags = tuple[str, str]
"""What opens a thought, and what closes it."""

TAGS: tuple[Tags, ...] = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("◁think▷", "◁/think▷"),
)
THOUGHT_LIKE = re.compile(r"[<\[][^\s<>\[\]]*(think|thought|reason|scratch|reflect|analysis)[^\s<>\[\]]*[>\]]", re.I)

# gpt-oss writes a turn as several messages, each in a channel. The format is called harmony.
HARMONY_TOKENS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_NEXT_MESSAGE = "<|end|><|start|>assistant"
_HEADER = re.compile(
    r"(?:<\|(?:end|call|return)\|>\s*)?(?:<\|start\|>assistant)?(?P<early_tool> to=[\w.-]+)?"
    r"<\|channel\|>(?P<channel>\w+)(?P<tool> to=[\w.-]+)?(?: ?(?:<\|constrain\|>)?(?:json|code))?<\|message\|>"
)
_UNFINISHED_HEADER = re.compile(
    r"(?:<\|(?:end|call|return)\|>\s*(?:<\|start\|>\w*)?(?:<\|channel\|>\w*)?|<\|channel\|>\w*)(?: to=[\w.-]*)?$"
)
# What is left of harmony when a server removes the special tokens.
_STRIPPED_START = re.compile(r"""analysis(?=[A-Z"']|.*assistant(?:final|commentary))""", re.DOTALL)
_STRIPPED_HEADER = re.compile("assistant(final|analysis|commentary)")


@dataclass(frozen=True)
class Parts:
    reasoning: str
    answer: str
    is_thinking: bool = False
    """The text ends before the answer can begin."""
    bare_closing_tag: bool = False


def split_reasoning(text: str, turn: str = "", prefill: str = "", tags: Sequence[Tags] = TAGS) -> Parts:
    """Split what a model wrote. `turn` ends with `prefill`."""
    if not prefill and (_STRIPPED_START.match(text) or "assistantfinal" in text):
        text = _STRIPPED_HEADER.sub(rf"{_NEXT_MESSAGE}<|channel|>\1<|message|>", text)
        text = re.sub("^analysis", "<|channel|>analysis<|message|>", text)
    if _HEADER.search(turn + text) or (text.startswith("<|channel|>") and _UNFINISHED_HEADER.match(text)):
        return _split_channels(text, turn, has_begun=bool(prefill))
    if opened := open_thought(turn, tags):
        return _close(text, opened, tags)
    start = text.lstrip()
    for pair in tags:
        if start.startswith(pair[0]):
            return _close(start.removeprefix(pair[0]), pair, tags)
        if len(start) > 2 and pair[0].startswith(start):
            return Parts(start, "", is_thinking=True)
    if prefill or any(closing in turn for _, closing in tags):  # The answer has begun, so a tag in it is only text.
        return Parts("", text)
    for pair in tags:
        # So is a pair of tags in the middle of an answer.
        if pair[1] in text and pair[0] not in text.partition(pair[1])[0]:
            return replace(_close(text, pair, tags), bare_closing_tag=True)
    return Parts("", text)


def with_parts(reply: Reply, parts: Parts) -> Reply:
    """`reply` with its text divided. One that is cut inside a thought of an unknown form is marked as unread."""
    unknown = THOUGHT_LIKE.match(parts.answer.lstrip())
    is_cut_thought = unknown and reply.finish == "length" and len(THOUGHT_LIKE.findall(parts.answer)) == 1
    cause: Cause | None = "reasoning_budget" if is_cut_thought else None
    # Gemma 4 from a server that removes special tokens: nothing is left to show where the thought ends.
    cause = "unknown_form" if parts.answer.startswith("thought\n") else cause
    return replace(
        reply,
        text=parts.answer,
        reasoning="\n\n".join(filter(None, [reply.reasoning, parts.reasoning])),
        bare_closing_tag=parts.bare_closing_tag,
        unread=reply.unread or cause,
    )


def open_thought(turn: str, tags: Sequence[Tags] = TAGS) -> Tags | None:
    """The tags of the thought that `turn` leaves open, if it does."""
    return next((pair for pair in tags if turn.rfind(pair[0]) > turn.rfind(pair[1])), None)


def has_markers(text: str, tags: Sequence[Tags] = TAGS) -> bool:
    return "<|channel|>" in text or any(tag in text for pair in tags for tag in pair)


def closing_of(turn: str, tags: Sequence[Tags] = TAGS) -> str:
    """What ends the thought that `turn` leaves open, so that an answer can follow. Empty if none is open."""
    headers = list(_HEADER.finditer(turn))
    if headers and headers[-1]["channel"] == "analysis":
        return _NEXT_MESSAGE + _FINAL_CHANNEL
    if not (opened := open_thought(turn, tags)):
        return ""
    return "\n</think>\n\n" if opened[1] == "</think>" else opened[1]


def _close(text: str, opened: Tags, tags: Sequence[Tags]) -> Parts:
    thoughts = []
    while True:
        thought, closed, text = text.partition(opened[1])
        thoughts.append(thought.strip().removeprefix(opened[0]).strip())
        text = text.lstrip()
        again = next((pair for pair in tags if text.startswith(pair[0])), None)
        if not again:
            return Parts("\n\n".join(filter(None, thoughts)), text, is_thinking=not closed)
        opened = again


def _split_channels(text: str, turn: str, has_begun: bool) -> Parts:
    """The analysis channel is reasoning. All else reaches a user or a tool, and is the answer."""
    whole = turn + text
    unfinished = _UNFINISHED_HEADER.search(whole, len(turn))
    whole = whole[: unfinished.start()] if unfinished else whole
    headers = list(_HEADER.finditer(whole))
    starts = [0, *(header.end() for header in headers)]
    ends = [*(header.start() for header in headers), len(whole)]
    bodies = [whole[max(start, len(turn)) : end] for start, end in zip(starts, ends, strict=True)]
    # Text before the first header is in a channel that the prompt opened out of sight.
    is_bare = bool(headers and bodies[0].strip()) and not has_begun
    is_thought = [
        is_bare,
        *(one["channel"] == "analysis" and not (one["tool"] or one["early_tool"]) for one in headers),
    ]
    reasoning = "\n\n".join(body.strip() for body in compress(bodies, is_thought) if body.strip())
    answer = "\n\n".join(body for body, flag in zip(bodies, is_thought, strict=True) if body and not flag)
    return Parts(reasoning, answer, not answer and (is_thought[-1] or bool(unfinished)), is_bare)
