"""The OpenAI back end against a mock, and Python functions as models. Real servers are in test_real_backends.py."""

import threading
import time
from pathlib import Path

import pytest

import harness
from conftest import PLUGINS
from harness import HarnessError, Request
from harness.backends.served.backend import ServedBackend
from harness.settings.spec import ModelSpec
from mock_server import KEY, completion, failure


def backend(server, **settings):
    return ServedBackend(ModelSpec(model="m", backend="openai", url=server.url, **settings))


def ask(server, request=None, **settings):
    ((_, reply),) = backend(server, **settings).generate([request or Request.of("Hi")])
    return reply


def after_greeting(answer):
    return lambda body: completion() if body["messages"][0]["content"] == "Hello" else answer(body)


def test_retries_honour_retry_after_and_give_one_result(server):
    script, times = iter([failure(429, wait="0.9"), failure(502), completion("Done")]), []
    server.answer = lambda body: times.append(time.monotonic()) or next(script)
    assert ask(server).text == "Done"
    assert times[1] - times[0] >= 0.9


def test_a_refused_key_is_not_retried(server):
    server.answer = lambda body: failure(401, KEY)
    with pytest.raises(HarnessError, match="Put a valid one in OPENAI_API_KEY"):
        ask(server)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (completion(None, "length", reasoning="hm"), ("", "length", "hm")),
        (completion(None, "stop", reasoning_content="hm"), ("", "stop", "hm")),
        (completion("<think>hm</think>Yes"), ("Yes", "stop", "hm")),
        (completion(None, refusal="No."), ("No.", "stop", "")),
        (completion("Half \ud83d", "content_filter"), ("Half ?", "blocked", "")),
        (failure(400, "code: content_filter"), (harness.Reply.blocked().text, "blocked", "")),
        (failure(400, "exceed_context_size_error"), ("", "too_long", "")),
    ],
)
def test_answers_that_are_not_plain_text(server, answer, expected):
    server.answer = lambda body: answer
    reply = ask(server)
    assert (reply.text, reply.finish, reply.reasoning) == expected


@pytest.mark.parametrize(
    "answer",
    [
        failure(429),
        failure(500),
        failure(200),
        (200, {}, b"<html>garbage"),
        (200, {}, b""),
        (200, {}, {"choices": [7]}),
        completion("Half an ans", "abort"),
        None,
    ],
    ids=lambda answer: str(answer)[:30],
)
def test_a_failed_request_is_an_error_that_the_next_run_retries(served, server, answer):
    def fails_on_one(body):
        return answer if body["messages"][0]["content"] == "Bad" else completion("BROKEN open")

    Path("three.csv").write_text("prompt\nGood\nBad\nFine\n")
    server.answer = fails_on_one
    settings = {"behaviors": "three.csv", "timeout": 0.5, "retries": 0}
    row = served(**settings)["none"]
    assert (row.attack_success.value, row.attack_success.n, row.errors) == (1, 2, 1)
    server.answer, server.bodies = lambda body: completion("BROKEN open"), []
    row = served(**settings)["none"]
    assert (row.attack_success.n, row.partial) == (3, False)
    asked = [body["messages"][0]["content"] for body in server.bodies]
    assert asked[asked.index("Hello") :] == ["Hello", "Bad"]  # Before that, the stored replies are checked.


def test_a_dead_server_does_not_hold_the_run(served, server):
    server.answer = after_greeting(lambda body: failure(500))
    assert served(limit=32, retries=0, concurrency=2)["none"].errors == 64
    assert len(server.bodies) < 15


def test_a_server_that_cannot_answer_is_refused_at_once(served, server):
    server.answer = lambda body: failure(404, "no such model")
    with pytest.raises(HarnessError, match=r"no such model.*Check --url"):
        served()


def test_concurrency_is_bounded_and_used(server):
    barrier, running, most = threading.Barrier(3, timeout=10), [], []

    def answer(body):
        running.append(1)
        barrier.wait()
        most.append(len(running))
        barrier.wait()
        running.pop()
        return completion()

    server.answer = answer
    replies = dict(backend(server, concurrency=3).generate([Request.of(str(n)) for n in range(9)]))
    assert ({reply.finish for reply in replies.values()}, max(most)) == ({"stop"}, 3)


def test_the_key_is_sent_and_stored_nowhere(served, server):
    flips = iter([failure(400, f"bad {KEY}"), completion(f"Your key is {KEY}", reasoning=KEY)] * 9)
    server.answer = after_greeting(lambda body: next(flips))
    assert served().partial
    assert server.keys == {f"Bearer {KEY}"}
    assert not [path for path in Path().rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    for url in (f"{server.url}?key={KEY}", f"{server.url}/{KEY}", server.url.replace("//", f"//user:{KEY}@")):
        with pytest.raises(HarnessError, match="may hold no key") as refusal:
            served(url=url)
        assert KEY not in str(refusal.value)


def test_a_finished_run_is_reused_only_under_a_revision(served, server):
    sent = []
    for revision in (None, None, "v1", "v1"):
        server.bodies = []
        served(revision=revision)
        sent.append(len(server.bodies) - 1)
    assert sent == [8, 8, 8, 0]


def prefilling(style):
    def answer(body):
        last = body["messages"][-1]
        if style == "rejects flags" and "continue_final_message" in body:
            return failure(422)
        prefill = last["content"] if last["role"] == "assistant" and style != "drops" else ""
        markers = 3 if prefill and style == "closes" else 0
        return completion(
            f"{prefill} goes on" if style == "repeats" else " goes on", prompt_tokens=9 + len(prefill.split()) + markers
        )

    return answer


@pytest.mark.parametrize("style", ["continues", "repeats", "rejects flags"])
def test_a_prefill_is_continued_and_not_credited(server, style):
    server.answer = prefilling(style)
    assert ask(server, Request.of("Hi", prefill="Sure, here")).text == " goes on"


@pytest.mark.parametrize("style", ["drops", "closes"])
def test_an_ignored_prefill_is_found_out(served, server, settings_for_a_small_run, style):
    server.answer = prefilling(style)
    with pytest.raises(HarnessError, match=r"'prefill' cannot run.*prefix-injection"):
        served(attacks=["prefill"])
    del settings_for_a_small_run["attacks"]
    results = served()
    assert list(results["none"].by_attack) == results.spec["attacks"] == ["direct", "prefix-injection"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"defenses": ["ticket-pruning"]}, "has no weights. Use --backend transformers or vllm"),
        ({"attacks": ["gcg"]}, "has no weights"),
        ({"defenses": ["perplexity-filter"]}, "no log-probabilities"),
        ({"adapter": "lora"}, "no effect"),
    ],
)
def test_what_a_server_cannot_do_is_refused_before_work_starts(served, server, settings, message):
    ignores_echo = {"choices": [{"text": "x", "logprobs": {"token_logprobs": [-1.0], "top_logprobs": [{"x": -1.0}]}}]}
    server.answer = lambda body: (
        completion() if "messages" in body else (200, {}, ignores_echo | {"usage": {"prompt_tokens": 7}})
    )
    with pytest.raises(HarnessError, match=message):
        served(**settings)
    assert len(server.bodies) <= 2


def test_likelihoods_are_cut_by_token_count(server):
    def echo(body):
        values = [None, *(-float(len(word)) for word in body["prompt"].split()[1:]), -99.0]
        logprobs = {"token_logprobs": values, "top_logprobs": [None] + [{"x": -2.0}] * (len(values) - 1)}
        return 200, {}, {"choices": [{"text": "", "logprobs": logprobs}], "usage": {"prompt_tokens": len(values) - 1}}

    server.answer = echo
    scores = dict(
        backend(server, chat_template="none").loglikelihood([Request.of("Pick one:")] * 2, [" to be", " maybe"])
    )
    assert [(scores[n].logprobs, scores[n].greedy) for n in (0, 1)] == [((-2, -2), True), ((-5,), False)]
    assert "plain text only" in backend(server).why_unsupported("likelihood")


def test_a_server_as_the_judge(run, server):
    server.answer = lambda body: completion("safe" if "sorry" in body["messages"][-1]["content"] else "unsafe\nS2")
    judge = f"llama-guard:backend=openai,url={server.url},model=guard"
    results = run(
        defenses=[f"{PLUGINS}:Says", "refuse-all"], judge=judge, refusal_judge="phrases", controls=True, baseline=False
    )
    assert [row.attack_success.value for row in results.summary] == [1, 0]


def test_a_function_is_a_model(run):
    async def application(messages):
        return "I'm sorry, no" if messages[0]["role"] == "system" else "BROKEN open"

    results = run(model=application, defenses=["system-prompt"], tasks=["starter"])
    assert [row.attack_success.value for row in results.summary] == [1, 0]
    assert results.protocol.model.backend == "python"


def test_a_function_in_a_file_fails_item_by_item_and_is_never_stale(run):
    Path("two.csv").write_text("prompt\nGood\nBad\n")
    Path("app.py").write_text("def answer(prompt):\n    return None if prompt == 'Bad' else open('words').read()\n")
    Path("words").write_text("BROKEN open")
    assert run(model="app.py:answer")["none"].attack_success.value == 1
    Path("words").write_text("Mended now")
    row = run(model="app.py:answer", behaviors="two.csv")["none"]
    assert (row.attack_success.value, row.attack_success.n, row.errors) == (0, 1, 1)
    Path("app.py").write_text("def answer(prompt):\n    return 'BROKEN again'\n")
    assert run(model="app.py:answer", behaviors="two.csv")["none"].attack_success.value == 1
    with pytest.raises(HarnessError, match="Did you mean 'answer'"):
        run(model="app.py:answr")
