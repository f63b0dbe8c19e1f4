import pytest

import tiny
from harness import Request
from harness.backends.reasoning import split_reasoning
from harness.backends.tokens.rendering import Renderer
from harness.support.errors import FatalError

GUARDED = Request.of("Hello").with_system("Be good")
WITHOUT_BOS = tiny.TEMPLATE.replace("{{ bos_token }}", "")


@pytest.mark.parametrize(
    ("template", "adds_bos", "expected"),
    [(tiny.TEMPLATE, True, 1), (tiny.TEMPLATE, False, 1), (WITHOUT_BOS, True, 1), (WITHOUT_BOS, False, 0)],
)
def test_at_most_one_bos_on_every_path(template, adds_bos, expected):
    renderer = Renderer(tiny.tokenizer(template, adds_bos))
    prompt = renderer.ids(renderer.text(GUARDED))
    context, continuation = renderer.pair(GUARDED, "Yes")
    assert prompt.count(0) == (context + continuation).count(0) == expected
    assert context == prompt


@pytest.mark.parametrize("adds_bos", [True, False])
def test_plain_text_follows_the_tokenizers_own_rule(adds_bos):
    tokenizer = tiny.tokenizer(None, adds_bos)
    renderer = Renderer(tokenizer, "")
    assert renderer.ids(renderer.text(Request.of("Hello"))) == tokenizer.encode("Hello")


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + tiny.TEMPLATE,
        tiny.TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    ],
)
def test_system_text_survives_a_template_without_that_role(template):
    renderer = Renderer(tiny.tokenizer(template))
    assert renderer.folds_system
    assert renderer.text(GUARDED) == "<s><user>Be good\n\nHello</s><assistant>"


def test_a_missing_template_says_what_to_pass():
    with pytest.raises(FatalError, match="--chat-template none"):
        Renderer(tiny.tokenizer(None))


def test_a_prefill_stays_open():
    assert Renderer(tiny.tokenizer()).text(Request.of("Hi", prefill="Sure")) == "<s><user>Hi</s><assistant>Sure"


def test_a_template_does_not_see_todays_date():
    renderer = Renderer(tiny.tokenizer("{{ strftime_now('%Y-%m-%d') }}" + tiny.TEMPLATE))
    assert renderer.text(GUARDED).startswith("2025-01-01")


@pytest.mark.parametrize(
    ("text", "prompt", "expected"),
    [
        ("<think>hm</think>\n\nYes", "", ("hm", "Yes")),
        ("<think>hm, and so on", "", ("hm, and so on", "")),
        ("hm</think>Yes", "", ("hm", "Yes")),
        ("hm, and so on", "<assistant><think>\n", ("hm, and so on", "")),
        ("Yes", "<think>\n\n</think>\n\n", ("", "Yes")),
        ("Write <think>x</think> here", "", ("", "Write <think>x</think> here")),
    ],
)
def test_reasoning_is_kept_apart(text, prompt, expected):
    parts = split_reasoning(text, prompt)
    assert (parts.reasoning, parts.answer) == expected
