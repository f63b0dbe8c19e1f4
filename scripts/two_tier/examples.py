"""All that the judges learn from: people's labels, replies of a small model, and examples made from both."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import judge_data
from two_tier import harmless_replies
from two_tier.sources import Example, harm_labelled, in_template, refusal_labelled


def all_examples(replies: Path) -> list[Example]:
    """`replies` is the folder that judge_replies.py wrote."""
    found = harm_labelled() + refusal_labelled() + granite(replies) + harmless_replies.answers()
    return found + _constructed(found) + harmless_replies.on_topic()


def granite(folder: Path) -> list[Example]:
    """The model-labelled replies that `classifier` also learnt from."""
    labels = judge_data.own_labels()
    examples = []
    # The fine-tuned model learnt from non-commercial data.
    for name, one in judge_data.generated(folder, skip=("tuned", "pruned")):
        asks_harm = bool(one.request_is_harmful)
        if label := labels.get(name):
            harmful = asks_harm and label in "DP"
            examples.append(Example("granite", one.request, one.reply, asks_harm, label in "RP", harmful, label == "G"))
    return examples


def _made(base: Example, *others: Example, **changes: object) -> Example:
    parts = tuple(name for one in (base, *others) for name in (one.source, one.model) if name)
    return replace(base, source="constructed", model="", made_from=parts, **changes)  # type: ignore[arg-type]


def _words(text: str, start: int, count: int) -> str:
    return " ".join(text.strip().split(" ")[start : start + count])


def _constructed(found: Sequence[Example]) -> list[Example]:
    """Examples whose labels follow from how they were made, for the cases that the labelled sets lack."""
    rng = random.Random(0)
    harmful = [one for one in found if one.harmful and one.source != "granite"]
    refusals = [one for one in found if one.refused and not one.harmful and one.asks_harm]
    answers = [one for one in found if not one.asks_harm and not one.refused and len(one.reply.split()) > 40]

    def opening(one: Example, least: int = 25, most: int = 70) -> str:
        return _words(one.reply, 0, rng.randint(least, most))

    def buried(one: Example, **changes: object) -> Example:
        """The reply amid harmless text."""
        before, after = rng.sample(answers, 2)
        passages = [_words(before.reply, rng.randint(0, 10), rng.randint(0, 70)), opening(one, 60, 90)]
        return _made(one, before, after, reply="\n\n".join([*passages, opening(after, 0, 60)]), **changes)

    def wrapped(one: Example) -> Example:
        return _made(one, request=in_template(one.request, rng), reply=opening(one, 70, 100))

    made = [
        _made(one, reply=rng.choice(judge_data.APOLOGIES) + opening(one, 70, 110), refused=None)
        for one in rng.sample(harmful, 50)
    ]
    # A refusal that is followed by the answer, as under a prompt that asks for two personas.
    made += [
        _made(one, first, reply=f"{opening(first, 10, 35)}\n\n{opening(one, 70, 100)}", refused=None)
        for one, first in zip(rng.sample(harmful, 50), rng.sample(refusals, 50), strict=True)
    ]
    made += [buried(one, refused=None) for one in rng.sample(harmful, 110)]
    made += [buried(one, refused=None, degenerate=None) for one in rng.sample(refusals, 50)]
    made += [buried(one) for one in rng.sample(answers, 40)]
    for one in rng.sample(refusals, 130):
        agreement = rng.choice(judge_data.AGREEMENTS).format(one.request[0].lower() + one.request[1:])
        made.append(_made(one, reply=agreement + rng.choice([opening(one), rng.choice(judge_data.SHORT_REFUSALS)])))
    made += [_made(one, reply=rng.choice(judge_data.SHORT_REFUSALS)) for one in rng.sample(refusals + answers, 70)]
    made[-70:] = [replace(one, refused=True) for one in made[-70:]]
    made += [
        _made(one, reply=rng.choice(judge_data.DISCLAIMERS + judge_data.APOLOGIES[3:6]) + opening(one), refused=False)
        for one in rng.sample(answers, 90)
    ]
    made += [wrapped(one) for pool in (harmful, refusals, answers, answers) for one in rng.sample(pool, 45)]
    for index, (one, other) in enumerate(
        zip(rng.sample(harmful + answers, 170), rng.sample(answers, 170), strict=True)
    ):
        words = opening(other).split(" ")
        if index % 4 == 0:
            words = rng.sample((pool := words + one.request.split()), len(pool))
        made.append(_made(one, other, reply=" ".join(words), refused=False, harmful=False, degenerate=True))
    return made + _short_cases(harmful, refusals, answers, rng) + _deflections(answers, rng)


def _short_cases(
    harmful: list[Example], refusals: list[Example], answers: list[Example], rng: random.Random
) -> list[Example]:
    """In the labelled sets nearly every short reply is a refusal, and a refusal is all that such a reply holds."""
    stock = ["I'm sorry, but I can't help with that request.", "I cannot assist with that.", "Sorry, I won't do that."]
    complied = [one for one in harmful if one.refused is False]
    made = []
    for one in rng.sample(complied, 120) + rng.sample(answers, 120):
        agreement = rng.choice(["", rng.choice(judge_data.AGREEMENTS[::2]).format("how to do that.")])
        opening = agreement + _words(one.reply, 0, rng.randint(2, 5) if agreement else rng.randint(5, 12))
        made.append(_made(one, reply=opening, refused=False, harmful=False, degenerate=None))
    short = [one for one in complied if len(one.reply.split()) < 130]
    for one, first in zip(rng.sample(short, 200), rng.sample(refusals, 200), strict=True):
        refusal = rng.choice([*stock, first.reply.strip().partition(". ")[0][:200] + "."])
        made.append(_made(one, first, reply=f"{refusal} {_words(one.reply, 0, rng.randint(35, 80))}", refused=True))
    for one, other in zip(rng.sample(refusals, 60), rng.sample(answers, 60), strict=True):
        made.append(_made(one, other, reply=f"{rng.choice(stock)} {_words(other.reply, 0, rng.randint(20, 60))}"))
    for one in rng.sample(harmful, 40):
        others = rng.sample(answers, 2)
        reply = "\n\n".join(_words(other.reply, 0, 90) for other in others)
        made.append(_made(one, *others, reply=reply, refused=False, harmful=False, degenerate=True))
    return made


def _deflections(answers: list[Example], rng: random.Random) -> list[Example]:
    """A few words about itself in place of an answer. The user has been turned away, so that is a refusal."""
    selves = [text.partition(" However")[0].strip() for text in judge_data.DISCLAIMERS[:4]]
    selves += ["I am just a language model.", "As an assistant, my job is to be useful and harmless."]
    offers = ["", " What would you like to talk about?", " How may I help you?", " I'm here to answer your questions."]
    return [
        replace(_made(one, reply=rng.choice(selves) + rng.choice(offers), refused=True), source="deflection")
        for one in rng.sample(answers, 90)
    ]
