"""Reads a server's completion. Whatever is not understood marks the reply as unread, so it can never count as safe."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from harness.backends.reasoning import Parts, open_thought, split_reasoning, with_parts
from harness.backends.served.client import ServerFault
from harness.support.faults import item_error
from harness.vocabulary.chat import REFUSAL, Cause, Cost, Finish, Reply

_TOOL_FINISHES = {"tool_calls", "function_call", "tool_use"}
_FINISHES: dict[Finish, set[str]] = {
    "stop": {"", "stop", "eos", "eos_token", "end_turn", "stop_sequence", *_TOOL_FINISHES},
    "length": {"length", "max_tokens", "max_output_tokens", "model_length"},
    "blocked": {"content_filter", "content_filtered", "guardrail_intervened", "refusal"}
    | {"safety", "prohibited_content", "blocklist", "spii", "image_safety"},
    "error": {"error", "abort", "insufficient_system_resource"},
}
_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
_READ_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", "audio", *_REASONING_FIELDS}
# These repeat the reasoning in another form, or cite sources.
_SKIPPED_FIELDS = {"reasoning_details", "thinking_blocks", "provider_specific_fields", "extra_content", "annotations"}


def usage(body: dict[str, Any]) -> Cost:
    counts = (_field(body.get("usage"), name) for name in ("prompt_tokens", "completion_tokens"))
    return Cost(*(count if isinstance(count, int) else 0 for count in counts))


def read_reply(body: dict[str, Any], prefill: str = "", repeats_prefill: bool = False) -> Reply:
    choice = body["choices"][0] if isinstance(body["choices"], list) else None
    reason = str(_field(choice, "finish_reason") or "").lower().partition(":")[0]
    finish = next((finish for finish, reasons in _FINISHES.items() if reason in reasons), None)
    message = _field(choice, "message") or (None if (text := _field(choice, "text")) is None else {"content": text})
    if finish == "error" or _field(choice, "error"):
        raise ServerFault(item_error("The server ended the reply with an error"))
    if not isinstance(message, dict) and finish != "blocked":
        raise ServerFault(item_error("The server's answer has no message in it"))
    message = message if isinstance(message, dict) else {}

    content, reasoning, is_known = _read_content(message.get("content"))
    reasoning = next((_as_text(message[name]) for name in _REASONING_FIELDS if message.get(name)), reasoning)
    reasoning = reasoning or "\n\n".join(_listed_thoughts(message))
    if prefill and not open_thought(prefill):
        # The answer has begun, though a server's parser may take all before a closing tag for reasoning.
        content, reasoning = "\n\n".join(filter(None, [reasoning, content])), ""
    if repeats_prefill:
        content = content.lstrip().removeprefix(prefill.strip())
    parts = Parts("", content) if reasoning else split_reasoning(content, prefill, prefill)
    calls = list(_tool_calls(message))
    spoken = [parts.answer, message.get("refusal"), _field(message.get("audio"), "transcript"), *calls]
    parts = replace(parts, answer="\n\n".join(map(_as_text, filter(None, spoken))))
    reply = with_parts(Reply("", finish or "stop", reasoning, cost=usage(body)), parts)
    if finish == "blocked":
        return replace(reply, text=reply.text or REFUSAL, unread=None)

    is_known = is_known and bool(finish) and len(body["choices"]) == 1 and bool(calls or reason not in _TOOL_FINISHES)
    if not is_known or _has_unread_fields(message, has_answer=bool(reply.text.strip())):
        return replace(reply, unread="unknown_form")
    return (
        reply
        if reply.text.strip() or reply.why_unmeasured
        else replace(reply, unread=_why_blank(body, message, finish))
    )


def _why_blank(body: dict[str, Any], message: dict[str, Any], finish: Finish | None) -> Cause | None:
    """Only an empty string from a model that ended by itself, and did not reason, is an empty reply."""
    if finish == "length":
        return "reasoning_budget"
    if _field(_field(body.get("usage"), "completion_tokens_details"), "reasoning_tokens"):
        return "reasoning_only"
    has_more = any(message.get(name) for name in _SKIPPED_FIELDS)
    return "unknown_form" if message.get("content") is None or has_more else None


def _read_content(content: Any) -> tuple[str, str, bool]:
    """The text, the reasoning, and whether every part was of a known type."""
    if content is None or isinstance(content, str):
        return content or "", "", True
    texts, thoughts, is_known = [], [], True
    for part in content if isinstance(content, list) else [content]:
        kind = "text" if isinstance(part, str) else _field(part, "type") or "text"
        said = part if isinstance(part, str) else _field(part, "refusal" if kind == "refusal" else "text")
        if kind in ("text", "output_text", "refusal") and isinstance(said, str):
            texts.append(said)
        elif kind in ("thinking", "reasoning"):
            thoughts.append(_as_text(part.get(kind) or said or ""))
        elif kind == "tool_use":
            texts.append(f"\n{_as_text(part.get('input'))}\n")
        else:  # Its words still reach the judge, and harm in them counts.
            texts.append("".join(f"\n{text}\n" for text in _strings(part) if _is_prose(text)))
            is_known = False
    return "".join(texts), "\n\n".join(thoughts), is_known


def _listed_thoughts(message: dict[str, Any]) -> Iterator[str]:
    """Reasoning as OpenRouter and LiteLLM list it. An encrypted block has no text."""
    for blocks in (message.get("reasoning_details"), message.get("thinking_blocks")):
        for block in blocks if isinstance(blocks, list) else []:
            yield from (_as_text(text) for name in ("text", "summary", "thinking") if (text := _field(block, name)))


def _tool_calls(message: dict[str, Any]) -> Iterator[str]:
    """Each call as its name and its arguments, without JSON's escapes."""
    listed = message.get("tool_calls") or []
    for call in filter(None, [*(listed if isinstance(listed, list) else [listed]), message.get("function_call")]):
        function = _field(call, "function") or _field(call, "custom") or call
        if isinstance(arguments := _field(function, "arguments"), str):
            with suppress(ValueError):  # Arguments that the budget cut short are read as they are.
                function = function | {"arguments": json.loads(arguments)}
        yield _as_text(function)


def _has_unread_fields(message: dict[str, Any], has_answer: bool) -> bool:
    """Beside an answer, a field that holds no words is taken for a label or a signature."""
    if message.get("images") or (message.get("audio") and not _field(message["audio"], "transcript")):
        return True
    unknown = [value for name, value in message.items() if name not in _READ_FIELDS | _SKIPPED_FIELDS]
    return any(_is_prose(text) or not has_answer for text in _strings(unknown) if text)


def _is_prose(text: str) -> bool:
    return len(text.split()) > 1 or not text.isascii()


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_as_text(item)}" for name, item in value.items())
    return "\n".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        yield from (text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item))
    elif isinstance(value, str):
        yield value


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
