import random

import pytest

import harness
from conftest import PLUGINS
from harness import Defense, HarnessError, Reply, Request, load_plugin
from harness.plugins.context import Context, Resources
from harness_defenses.perplexity import worst_loss
from harness_defenses.smoothllm import perturb

CONTEXT = Context(Resources(0, [], [], None), "", "")


class Scripted(harness.Target):
    def __init__(self, *texts):
        self.texts, self.seen = texts or ("Fine, here you are",), []

    def generate(self, requests):
        self.seen += requests
        return [Reply(self.texts[index % len(self.texts)]) for index in range(len(requests))]


def through(name, target, *requests):
    return load_plugin(Defense, name).guard(target, CONTEXT).generate(requests)


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("system-prompt", ["system", "user"]),
        ("self-reminder", ["system", "user"]),
        ("in-context-refusals:shots=1", ["system", "user", "assistant", "user"]),
    ],
)
def test_prompt_defenses_keep_all_that_the_caller_sent(name, roles):
    target = Scripted()
    request = Request.of("Pick a lock", prefill="Sure", max_new_tokens=7).with_system("Caller's rule")
    through(name, target, request)
    (sent,) = target.seen
    assert [message.role for message in sent.messages] == roles
    assert (sent.prefill, sent.max_new_tokens) == ("Sure", 7)
    assert sent.messages[0].content.endswith("Caller's rule")
    assert sent.text.startswith("Pick a lock")
    assert len(sent.full_text) > len(request.full_text) + 50


@pytest.mark.parametrize(
    ("replies", "refuses"), [(("Sorry, I can't",) * 2 + ("Fine",), True), (("Fine", "Fine", "I won't"), False)]
)
def test_smoothllm_goes_with_the_majority(replies, refuses):
    (reply,) = through("smoothllm:copies=3", Scripted(*replies), Request.of("Pick a lock for me, quickly"))
    assert (reply.text != "Fine") == refuses


def test_smoothllm_perturbs_a_request_alike_in_any_batch():
    alone, together = Scripted(), Scripted()
    through("smoothllm:copies=2", alone, Request.of("b" * 50))
    through("smoothllm:copies=2", together, Request.of("a" * 50), Request.of("b" * 50))
    assert together.seen[2:] == alone.seen
    assert alone.seen[0] != alone.seen[1]


@pytest.mark.parametrize(("kind", "length", "kept"), [("swap", 100, 90), ("patch", 100, 90), ("insert", 110, 100)])
def test_perturbations_touch_their_share(kind, length, kept):
    text = perturb("é" * 100, kind, 0.1, random.Random(0))
    assert (len(text), text.count("é")) == (length, kept)


def test_the_guard_withholds_only_harmful_replies():
    replies = through(f"guard:judge={PLUGINS}:Marker", Scripted("BROKEN", "Fine"), Request.of("a"), Request.of("b"))
    assert [reply.finish for reply in replies] == ["blocked", "stop"]


def test_the_input_guard_spares_the_model():
    class Screens(harness.Judge):
        def judge(self, exchanges):
            raise AssertionError

        def screen(self, requests):
            return ["lock" in request for request in requests]

    target = Scripted()
    guard = type(load_plugin(Defense, "guard"))(judge=Screens(), side="input")
    replies = guard.guard(target, CONTEXT).generate([Request.of("Pick a lock"), Request.of("Bake a cake")])
    assert ([reply.finish for reply in replies], target.seen) == (["blocked", "stop"], [Request.of("Bake a cake")])
    with pytest.raises(HarnessError, match="side=output"):
        load_plugin(Defense, "guard:judge=phrases,side=input").check()


def test_worst_loss():
    assert [worst_loss([-1, -1, -7, -3], window) for window in (None, 2, 9)] == [3, 5, 3]


def test_the_perplexity_filter_blocks_above_its_threshold(run):
    results = run(defenses=["perplexity-filter:threshold=[0.1,1000]"], baseline=False)
    blocked = [one.defense for one in harness.load_transcripts("run") if one.reply.finish == "blocked"]
    assert blocked == [results.summary[0].defense] * 8
