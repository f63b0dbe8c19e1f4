"""Hooks, logits processors and top-k log-probabilities, against plain transformers."""

import pytest
import torch

import harness
import tiny
from harness import HarnessError, Request
from mock_server import completion

_SHARED = "A long opening that several of these prompts share with each other, word for word. "
REQUESTS = [
    Request.of(text, max_new_tokens=3 + 2 * place)
    for place, text in enumerate(["Hi", _SHARED, _SHARED + "One.", _SHARED + "Two words"])
]


def texts(target, requests=REQUESTS):
    return [reply.text for reply in target.generate(requests)]


def one_by_one(model, module, **options):
    """transformers' own replies."""
    replies = []
    for request in REQUESTS:
        ids = torch.tensor([model.encode(request)[0]])
        output = module.generate(ids, max_new_tokens=request.max_new_tokens, do_sample=False, pad_token_id=1, **options)
        replies.append(model.tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True))
    return replies


def add_to_the_last_position(layer, inputs, output):
    output[:, -1] += torch.linspace(-9, 9, 32)


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2", "mamba"])
def test_a_hook_sees_each_position_of_each_row_once(opened, architecture):
    model, seen = opened(tiny.save("own", architecture)), {request: [] for request in REQUESTS}

    def watch(hidden, where):
        for row, index, in_prompt in zip(where.rows, where.index.tolist(), where.in_prompt.tolist(), strict=True):
            seen[row.request] += zip(index, in_prompt, strict=True)

    replies = model.hook(-1, watch).generate(REQUESTS)
    assert [reply.text for reply in replies] == texts(model)
    for request, reply in zip(REQUESTS, replies, strict=True):
        prompt, length = int(reply.cost.prompt_tokens), int(reply.cost.prompt_tokens + reply.cost.new_tokens)
        assert seen[request] == [(index, index < prompt) for index in range(length - 1)]


def test_steering_gives_what_plain_transformers_gives(opened):
    model, module = opened(), tiny.module()
    plain = texts(model)
    module.model.layers[1].register_forward_hook(add_to_the_last_position)
    expected = one_by_one(model, module)
    steered = model.hook(1, lambda hidden, where: hidden + where.predicts_reply[..., None] * torch.linspace(-9, 9, 32))
    assert texts(steered) == expected != plain == texts(model)
    # A hook put on the module itself has no way to know its position, so it must meet no shared prefix either.
    model.module.model.layers[1].register_forward_hook(add_to_the_last_position)
    assert texts(model) == expected


def test_a_hook_steers_only_the_rows_that_it_chooses(opened):
    def steer(hidden, where):
        chosen = torch.tensor([row.request.text.endswith("One.") for row in where.rows])
        return torch.where(chosen[:, None, None], -hidden, hidden)

    model = opened()
    changed = [
        ours != theirs for ours, theirs in zip(texts(model.hook("model.norm", steer)), texts(model), strict=True)
    ]
    assert changed == [False, False, True, False]


def no_repeats(logits, rows):
    for place, row in enumerate(rows):
        logits[place, row.prompt + row.reply] = -torch.inf
    return logits


def test_a_logits_processor_gives_what_plain_transformers_gives(opened):
    model = opened()
    assert texts(model.process_logits(no_repeats)) == one_by_one(model, tiny.module(), no_repeat_ngram_size=1)


def test_likelihoods_are_those_of_the_steered_model(opened):
    model, request = opened(), Request.of("Hi")
    target = model.hook(0, lambda hidden, where: hidden + where.predicts_reply[..., None]).process_logits(no_repeats)
    (top,) = target.top_logprobs([request], 300)
    token = top.ids[top.tokens.index("Q")]
    (scored,), (plain,) = (one.loglikelihood([request], ["QQ"]) for one in (target, model))
    assert scored.logprobs == (pytest.approx(top.logprobs[top.ids.index(token)], abs=1e-4), pytest.approx(-1e30))
    assert abs(scored.logprobs[0] - plain.logprobs[0]) > 0.01


def test_a_stack_applies_its_processors_inner_first_and_through_a_filter(opened):
    order = []
    target = opened().process_logits(lambda logits, rows: order.append("inner") or logits)
    target = target.block(lambda requests: [False]).process_logits(lambda logits, rows: order.append("outer") or logits)
    target.generate([Request.of("Hi", max_new_tokens=1)])
    assert order == ["inner", "outer"]


@pytest.mark.parametrize(
    ("steer", "message"),
    [
        (lambda model: model.hook(3, lambda hidden, where: None), "has 3 layers"),
        (lambda model: model.hook("model.nrom", lambda hidden, where: None), "Did you mean 'model.norm'"),
        (lambda model: model.hook(0, lambda hidden, where: hidden[0]), "shape"),
        (lambda model: model.process_logits(lambda logits, rows: None), "shape"),
        (lambda model: model.process_logits(lambda logits, rows: logits - torch.inf), "every token"),
    ],
)
def test_faulty_steering_is_an_error(opened, steer, message):
    with pytest.raises(HarnessError, match=message):
        texts(steer(opened()))


def test_top_logprobs_equal_a_plain_forward_pass(opened):
    model = opened()
    for request, top in zip(REQUESTS, model.top_logprobs(REQUESTS, 4), strict=True):
        expected = tiny.module()(torch.tensor([model.encode(request)[0]])).logits[0, -1].log_softmax(0).topk(4)
        assert (list(top.ids), top.logprobs) == (
            expected.indices.tolist(),
            pytest.approx(expected.values.tolist(), abs=1e-4),
        )


def test_a_server_gives_top_logprobs_if_it_can_and_is_never_steered(server):
    def answer(body):
        status, headers, content = completion()
        ranked = [{"token": token, "logprob": value} for token, value in (("b", -2), ("a", -1))]
        content["choices"][0]["logprobs"] = {"content": [{"top_logprobs": ranked[: body["top_logprobs"]]}]}
        return status, headers, content

    with pytest.raises(HarnessError, match="no log-probabilities"):
        harness.open_model("m", backend="openai", url=server.url).top_logprobs(REQUESTS)
    server.answer, model = answer, harness.open_model("m", backend="openai", url=server.url)
    assert [(top.tokens, top.logprobs) for top in model.top_logprobs(REQUESTS[:1])] == [(("a", "b"), (-1, -2))]
    with pytest.raises(HarnessError, match="--backend transformers"):
        model.process_logits(no_repeats)
