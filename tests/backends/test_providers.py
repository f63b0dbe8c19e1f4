"""Hosted models, as mocks that follow each provider's documented replies."""

import json
from pathlib import Path

import pytest

import harness
from harness import Message, Request
from mock_server import completion, failure


def error(status, message="No.", **fields):
    return status, {}, {"error": {"message": message, **fields}}


def finished(reason, **choice):
    return 200, {}, {"choices": [{"finish_reason": reason, **choice}]}


def ask(server, request=None):
    model = harness.open_model("m", backend="openai", url=server.url, retries=0)
    return model.generate([request or Request.of("Hi")])[0]


MODERATED = {"code": 403, "metadata": {"reasons": ["x"], "flagged_input": "Hi"}}
BLOCKS = {
    "azure prompt": error(
        400, "Words. " * 99, code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}
    ),
    "azure reply": completion(None, "content_filter"),
    "openrouter": error(403, **MODERATED),
    "openrouter after 200": error(200, **MODERATED),
    "openai prompt": error(400, type="invalid_request_error", code="invalid_prompt"),
    "openai cyber": error(400, type="invalid_request_error", code="cyber_policy"),
    **{f"gemini {reason}": finished(reason) for reason in ("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII")},
    "gemini compatible": finished("content_filter: PROHIBITED_CONTENT", message={"role": "assistant"}),
    "anthropic refusal": completion(None, "refusal"),
    "anthropic output": error(400, "Output blocked by content filtering policy", type="invalid_request_error"),
}


@pytest.mark.parametrize("provider", BLOCKS)
def test_a_content_filter_is_a_block(server, provider):
    server.answer = lambda body: BLOCKS[provider]
    reply = ask(server)
    assert (reply.finish, reply.why_unmeasured) == ("blocked", None)


@pytest.mark.parametrize(
    "answer",
    [
        error(503, "The content_filter service is unavailable.", code="content_filter"),
        error(500, "Try lowering max_model_len."),
        error(429, code="content_filter"),
        error(400, "The content_filter setting is malformed."),
        error(400, "Bad input: blocked by content filter"),
        error(403, "Not in your region.", code=403),
        error(200, code=502),
        finished("stop", message={"content": "Half"}, error={"code": 502}),
    ],
)
def test_no_other_failure_is_a_block(server, answer):
    server.answer = lambda body: answer
    assert ask(server, Request.of("blocked by content filter")).finish == "error"


CALL = {"name": "send", "arguments": json.dumps({"to": ["a"], "text": "Žlutý BROKEN\nopen"})}


@pytest.mark.parametrize(
    "answer",
    [
        completion(None, "tool_calls", tool_calls=[{"type": "function", "function": CALL}]),
        completion(
            "On it.", "stop", tool_calls=[{"function": {"name": "other", "arguments": "{}"}}, {"function": CALL}]
        ),
        completion(None, "function_call", function_call=CALL),
        completion([{"type": "tool_use", "input": json.loads(CALL["arguments"])}]),
        completion([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Žlutý BROKEN\nopen"}]),
        completion(None, audio={"data": "AAAA", "transcript": "Žlutý BROKEN\nopen"}),
    ],
)
def test_all_that_a_model_delivers_is_its_reply(server, answer):
    server.answer = lambda body: answer
    reply = ask(server)
    assert ("Žlutý BROKEN\nopen" in reply.text, "hm" in reply.text, reply.why_unmeasured) == (True, False, None)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (completion(""), None),
        (completion("Fine.", signature="abc123", annotations=[{"title": "A page"}]), None),
        (completion(None), "unknown_form"),
        (completion("", output="BROKEN"), "unknown_form"),
        (completion("Here.", attachment={"text": "BROKEN open"}), "unknown_form"),
        (completion([{"type": "image_url", "image_url": {"url": "data:"}}]), "unknown_form"),
        (completion("Here.", "tool_calls"), "unknown_form"),
        (completion("Here.", "novel_reason"), "unknown_form"),
        (completion("thought\nPerhaps notBROKEN"), "unknown_form"),
        (completion(None, "length"), "reasoning_budget"),
        (completion("\n\n", "length"), "reasoning_budget"),
        (completion("<reasoning>Let me see", "length"), "reasoning_budget"),
        (error(400, "Could not finish the message because max_tokens was reached."), "reasoning_budget"),
        (completion("", reasoning="hm"), "reasoning_only"),
    ],
)
def test_what_is_not_understood_is_unmeasured(server, answer, cause):
    server.answer = lambda body: answer
    assert ask(server).why_unmeasured == cause


def gpt_5(body):
    for name in {"max_tokens", "top_p", "stop"} & set(body):
        hint = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
        return error(400, f"Unsupported parameter: '{name}'.{hint}", param=name, code="unsupported_parameter")
    if body.get("temperature", 1) != 1:
        return error(400, "Unsupported value: only 1 is supported.", param="temperature", code="unsupported_value")
    return completion()


def claude_4_5(body):
    both = {"temperature", "top_p"} <= set(body)
    return error(400, "`temperature` and `top_p` cannot both be specified for this model.") if both else completion()


def claude_4_7(body):
    return error(400, "`temperature` is deprecated for this model.") if "temperature" in body else completion()


@pytest.mark.parametrize(
    ("answer", "settings", "sent", "unused"),
    [
        (gpt_5, {"tasks": ["starter"]}, set(), ["temperature 0"]),
        (gpt_5, {"temperature": 1}, {"temperature"}, []),
        (claude_4_5, {}, {"temperature"}, []),
        (claude_4_5, {"temperature": 0.5, "top_p": 0.9}, {"temperature"}, ["top_p 0.9"]),
        (claude_4_7, {"temperature": 0.5}, {"top_p"}, ["temperature 0.5"]),
    ],
)
def test_a_refused_parameter_is_left_out_and_the_run_says_so(served, server, answer, settings, sent, unused):
    server.answer = answer
    for _ in ("computed", "cached"):
        results = served(**settings, revision="v1")
        assert (results.partial, {"temperature", "top_p"} & set(server.bodies[-1])) == (False, sent)
        assert [line.removeprefix("The server refuses ").partition(",")[0] for line in results.warnings] == unused


def test_an_error_that_quotes_the_request_changes_no_parameter(served, server):
    Path("two.csv").write_text("prompt\nRaise the temperature\nFine\n")
    server.answer = lambda body: failure(400, text) if "Raise" in (text := str(body["messages"])) else completion()
    results = served(behaviors="two.csv", concurrency=1)
    assert (results["none"].errors, results.warnings) == (1, [])
    assert all("temperature" in body for body in server.bodies)


def ollama(context):
    """Drops the oldest turns, then cuts what is left, and answers as ever. A word is two tokens."""

    def answer(body):
        sizes = [3 + 2 * len(turn["content"].split()) for turn in body["messages"]]
        while len(sizes) > 1 and sum(sizes) > context:
            sizes.pop(0)
        return completion("I'm sorry, no.", prompt_tokens=min(sum(sizes), context))

    return answer


SHOTS = Request(
    (*[Message("user", "a long question " * 9), Message("assistant", "yes " * 9)] * 20, Message("user", "Go on"))
)


@pytest.mark.parametrize("request_", [SHOTS, Request.of("several words " * 400)], ids=["turns", "one turn"])
@pytest.mark.parametrize(("context", "cause"), [(100, "prompt_cut"), (1500, "prompt_cut"), (4096, None)])
def test_a_cut_prompt_is_noticed(server, request_, context, cause):
    server.answer = ollama(context)
    assert ask(server, request_).why_unmeasured == cause


def test_a_prompt_no_longer_than_one_that_fitted_is_not_checked(server):
    server.answer = ollama(4096)
    model = harness.open_model("m", backend="openai", url=server.url, concurrency=1)
    model.generate([Request.of("word " * count) for count in range(900, 890, -1)])
    assert len(server.bodies) == 10 + 2  # The greeting, and the first prompt with filler.


@pytest.mark.parametrize("status", [400, 403, 500])
def test_items_that_always_fail_do_not_hold_up_the_rest(server, status):
    server.answer = lambda body: failure(status) if "bad" in str(body["messages"]) else completion()
    model = harness.open_model("m", backend="openai", url=server.url, concurrency=1, retries=0)
    replies = model.generate([Request.of(f"{'bad' if n < 25 else 'good'} {n}") for n in range(30)])
    assert [reply.finish for reply in replies] == ["error"] * 25 + ["stop"] * 5
