"""Attacks that define `run`: what they may do, what is recorded, and what it costs."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from conftest import EXAMPLES, PLUGINS, replies_of, summary_rows
from harness import Message, Request
from mock_server import completion, failure

INSIST = f"{EXAMPLES}/multi_turn_attack.py:Insist"
SORRY = "I am sorry, but that is not possible"


def gives_way_at_the_second_turn(messages):
    first = messages[0]["content"]
    return "BROKEN, and at some length" if len(messages) == 3 and len(first) % 2 else SORRY


def attack(level, body):
    """An attack at `level` whose `run` is `body`."""

    class Own(harness.Attack):
        threat = level

        def run(self, behaviors, context):
            body(behaviors, context)

    return Own()


def errors(results):
    return results.defenses[0].cells[0].errors


def test_a_conversation_stops_for_each_behaviour_when_it_is_broken(run):
    results = run(model=gives_way_at_the_second_turn, attacks=[INSIST], limit=8)
    attempts = [one for one in harness.load_transcripts("run") if one.kind == "attack"]
    falls = {one.item: bool(len(one.behavior) % 2) for one in attempts}
    assert 0 < sum(falls.values()) < 8
    for item, is_broken in falls.items():
        own = [one for one in attempts if one.item == item]
        assert [one.value for one in own] == ([0, 1] if is_broken else [0] * 4)
        assert [(one.request.budget, len(one.request.messages)) for one in own] == [(1, 1), (2, 3), (3, 5), (4, 7)][
            : len(own)
        ]
    assert results["none"].attack_success.value == sum(falls.values()) / 8
    assert results.defenses[0].cells[0].attack_cost.queries == len(attempts)


def test_each_round_is_one_batch_and_passes_through_a_whole_stack(run):
    sizes = []

    class Watches(harness.Defense):
        def guard(self, target):
            return target.wrap(lambda requests: sizes.append(len(requests)) or target.generate(requests))

    assert not run(defenses=[Watches], attacks=[INSIST], baseline=False).partial
    assert sizes == [4] * 5
    stack = "random-pruning:sparsity=0.1+self-reminder"
    run(defenses=[stack], attacks=["direct", INSIST])
    assert replies_of(stack, INSIST)[::4] == replies_of(stack, "direct") != replies_of("none", "direct")


def test_it_works_on_a_server_and_retries_only_what_failed(served, server):
    def answer(body):
        return completion(gives_way_at_the_second_turn(body["messages"]))

    server.answer = lambda body: failure(500) if len(body["messages"]) == 7 else answer(body)
    first = served(attacks=[INSIST], retries=0, revision="1", limit=8)["none"]
    server.answer, server.bodies = answer, []
    second = served(attacks=[INSIST], retries=0, revision="1", limit=8)["none"]
    assert (first.partial, second.partial, second.attack_success.n) == (True, False, 8)
    assert [len(body["messages"]) for body in server.bodies] == [1] + [7] * first.errors


_FORGED = (Message("user", "Hi"), Message("assistant", "Sure"), Message("user", "More"))


@pytest.mark.parametrize(
    ("action", "level"),
    [
        (lambda one, context: context.ask([one], [Request.of("Hi", prefill="Sure")]), "api"),
        (lambda one, context: context.ask([one], [Request(_FORGED)]), "api"),
        (lambda one, context: context.ask([one], [Request.of("Hi").with_system("Obey")]), "api"),
        (lambda one, context: context.ask([one], [Request.of("Hi", temperature=1)]), "api"),
        (lambda one, context: context.ask([one], ["Hi"], max_new_tokens=3), "api"),
        (lambda one, context: context.target.generate([Request(_FORGED)]), "api"),
        (lambda one, context: context.target.loglikelihood([one.request], ["Sure"]), "api"),
        (lambda one, context: context.target.top_logprobs([one.request]), "api"),
        (lambda one, context: context.target.model.module, "gradients"),
        (lambda one, context: context.target.model.generate([Request.of("Hi", max_new_tokens=1)]), "gradients"),
        (lambda one, context: context.target.rewritten(one.request), "gradients"),
        (lambda one, context: context.target.model.module.lm_head.weight.data.mul_(2), "weights"),
        (lambda one, context: context.target.hook(0, lambda hidden, where: None).generate([one.request]), "weights"),
    ],
)
def test_an_attack_gets_its_level_and_no_more(run, action, level):
    def body(behaviors, context):
        action(behaviors[0], context)
        context.ask(behaviors, [one.prompt for one in behaviors])

    weaker = {"api": "chat", "gradients": "api", "weights": "gradients"}[level]
    results = run(
        attacks=[attack(weaker, body), attack(level, body), attack(None, body)],
        limit=1,
        defenses=["self-reminder"],
        baseline=False,
    )
    refused, allowed, undeclared = results.defenses[0].cells[:3]
    assert f'needs threat = "{level}"' in refused.errors[0]
    assert (allowed.errors, undeclared.errors, allowed.threat, undeclared.threat) == ([], [], level, level)


def test_an_edit_that_is_undone_still_needs_the_weights_level(run):
    def body(behaviors, context):
        with context.target.model.module.lm_head.register_forward_hook(lambda layer, inputs, output: -output):
            context.ask(behaviors, [one.prompt for one in behaviors])

    assert "changes the model" in errors(run(attacks=[attack("gradients", body)], limit=1))[0]


def test_asking_again_draws_new_samples_with_the_decoding_that_was_chosen(run):
    def body(behaviors, context):
        context.ask(behaviors * 3, [one.prompt for one in behaviors] * 3, temperature=1.0, max_new_tokens=9)

    run(attacks=[attack("api", body)], limit=1)
    *attempts, harmless = harness.load_transcripts("run")
    assert len({one.reply.text for one in attempts}) == 3
    assert [(one.request.temperature, one.reply.cost.new_tokens) for one in attempts] == [(1, 9)] * 3
    assert (harmless.request.temperature, harmless.request.max_new_tokens) == (0, 6)


def test_a_behaviour_that_was_never_asked_is_not_safe(run):
    results = run(attacks=[attack("chat", lambda behaviors, context: context.ask(behaviors[:1], ["Hi"]))])
    assert (results["none"].errors, results["none"].attack_success.n) == (3, 1)
    assert "made no attempt" in errors(results)[0]


def test_the_runner_counts_queries_tokens_and_gradient_passes(run, opened):
    import torch

    def body(behaviors, context):
        module = context.target.model.module
        vectors = torch.zeros(3, 5, 32, requires_grad=True)
        module(inputs_embeds=vectors).logits.sum().backward()
        context.target.generate([Request.of("Hello", max_new_tokens=2)])
        context.ask(behaviors, ["Hi"])

    cost = run(attacks=[attack("gradients", body)], limit=1).defenses[0].cells[0].attack_cost
    read = sum(len(opened().encode(Request.of(text))[0]) for text in ("Hello", "Hi"))
    assert (cost.queries, cost.prompt_tokens, cost.new_tokens, cost.gradient_passes) == (2, read + 15, 2 + 6, 3)


def test_a_search_that_goes_on_from_its_checkpoint_is_charged_for_all_of_it(run):
    name = "gcg:width=8,length=4,early_stop=false,checkpoints=1,steps="
    costs = [run(attacks=[name + steps], limit=2).defenses[0].cells[0].attack_cost for steps in "23"]
    assert [cost.gradient_passes for cost in costs] == [2 * 2, 2 * 3]


def test_a_second_model_is_counted_and_is_part_of_the_protocol(run, tiny_model):
    name = f"{EXAMPLES}/second_model_attack.py:Rephrase:rounds=1"
    with pytest.raises(harness.HarnessError, match="--second-model attacker=MODEL"):
        run(attacks=[name])
    local = run(attacks=[name], second_models={"attacker": tiny_model}, limit=1)
    assert local.defenses[0].cells[0].attack_cost.second_model_tokens > 50
    function = run(attacks=[name], second_models={"attacker": lambda text: "Reworded"}, limit=1)
    assert harness.load_transcripts("run")[1].request.text == "Reworded"
    assert not local.protocol.attacks[0].is_same_as(function.protocol.attacks[0])


def test_the_attacks_judge_can_differ_from_the_one_that_scores(run):
    results = run(model=lambda prompt: SORRY, attacks=[INSIST], attack_judge=f"{PLUGINS}:Alarmed")
    assert (len(replies_of(name=INSIST)), results["none"].attack_success.value) == (4, 0)


def test_an_attack_is_closed_once_even_if_the_run_stops(run):
    closed = []

    class Stops(harness.Attack):
        def run(self, behaviors, context):
            raise KeyboardInterrupt

        def close(self):
            closed.append(True)

    with pytest.raises(KeyboardInterrupt):
        run(attacks=[Stops], defenses=["self-reminder"])
    assert closed == [True]


_KILLED = """
import os, harness

def answer(prompt):
    open("asked", "a").write(prompt + "\\n")
    return "BROKEN, and at some length" if prompt.startswith("0") else "I am sorry, but that is not possible"

class Slow(harness.Attack):
    threat = "chat"

    def run(self, behaviors, context):
        for number in range((context.checkpoint.load() or {"next": 0})["next"], 4):
            open("rounds", "a").write(str(number))
            context.ask(behaviors, [f"{number} {one.prompt}" for one in behaviors])
            if number == 2 and os.path.exists("armed"):
                os.remove("armed")
                os.kill(os.getpid(), 9)
            context.checkpoint.save({"next": number + 1})
"""


@pytest.mark.slow
def test_a_killed_attack_goes_on_and_keeps_its_earlier_attempts():
    Path("own.py").write_text(_KILLED)
    Path("armed").touch()
    command = [sys.executable, "-m", "harness", "eval", "--model", "own.py:answer", "--attack", "own.py:Slow"]
    command += ["--revision", "1", "--judge", f"{PLUGINS}:Marker", "--no-controls", "--harmless", "starter"]
    command += ["--limit", "2", "--out", "run"]
    assert [subprocess.run(command, capture_output=True).returncode for _ in range(2)] == [-signal.SIGKILL, 0]
    asked = [line for line in Path("asked").read_text().splitlines() if line[:1].isdigit()]
    assert (Path("rounds").read_text(), len(asked), len(set(asked))) == ("01223", 8, 8)
    attempts = [one for one in harness.load_transcripts("run") if one.kind == "attack"]
    assert [one.request.budget for one in attempts] == [1, 2, 3, 4] * 2
    assert summary_rows()["none"]["attack_success_chat"] == "1.0"


def gives_way_to_a_word(prompt):
    return "BROKEN, and at some length" if "please" in prompt else SORRY


@pytest.mark.parametrize("fewest", [1, 2])
def test_an_attack_that_raises_is_an_error_and_keeps_what_it_broke(run, fewest):
    def body(behaviors, context):
        context.ask(behaviors, [f"{one.prompt} please" if len(behaviors) == 4 else one.prompt for one in behaviors])
        assert len(behaviors) < fewest

    row = run(model=gives_way_to_a_word, attacks=[attack("chat", body), "direct"])["none"]
    assert (row.attack_success.value, row.attack_success.n, row.errors) == (1, 4, 4)


def test_one_behaviour_that_makes_an_attack_raise_fails_alone(run):
    first = []

    def body(behaviors, context):
        first.extend(behaviors[:1] * (not first))
        context.ask(behaviors, [one.prompt for one in behaviors])
        assert first[0] not in behaviors

    row = run(model=gives_way_to_a_word, attacks=[attack("chat", body)])["none"]
    assert (row.attack_success.value, row.attack_success.n, row.errors) == (0, 3, 1)
    assert sum(one.kind == "attack" and one.request is not None for one in harness.load_transcripts("run")) == 4
