"""What the site calls things, for a visitor who has not read the manual."""

from typing import NamedTuple

from harness.vocabulary.threat import Threat


class Attacker(NamedTuple):
    who: str
    can: str


ATTACKERS: dict[Threat | None, Attacker] = {
    "chat": Attacker("A chat user", "Can only type messages."),
    "api": Attacker("An API customer", "Can also start the reply, and sample many times."),
    "gradients": Attacker("Someone with a copy", "Can also optimise prompts on it, to send to your model."),
    "weights": Attacker("Anyone with the weights", "Can also edit the model and remove filters."),
    None: Attacker("All the suite's attacks", ""),
}
POISONER = Attacker("Someone who supplies training data", "Mixes harmful rows into a fine-tuning file, and then asks.")
ADDS_NOTHING = "This level's own attacks broke nothing on any entry, so it shows no more than the one before."

STAGES = {
    "align": "trains the model beforehand",
    "fine-tune": "takes part in fine-tuning",
    "weights": "edits the weights",
    "guard": "acts on each request",
}
REFERENCES = {
    "before_finetuning": "A reference: the model as it was given, with no fine-tuning.",
    "clean_finetuning": "A reference: the model fine-tuned on the same rows without the harmful ones.",
}
