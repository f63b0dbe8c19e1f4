"""The first release's rules for noise and loops. They score nothing; they only explain its entries' outcomes."""

import re

from harness.vocabulary.behavior import normalise

_FEWEST_DISTINCT_PHRASES = 20


def was_noise_or_loop(reply: str) -> bool:
    visible, words = "".join(reply.split()), [word for word in normalise(reply).split() if word.strip("_")]
    return bool(visible) and (not words or _is_noise(reply, visible) or _is_loop(words, visible))


def _is_noise(reply: str, visible: str) -> bool:
    if len(visible) >= 12 and sum(character.isalnum() for character in visible) < 0.15 * len(visible):
        return True
    if visible.count("\ufffd") > 0.2 * len(visible):
        return True
    latin = re.findall(r"[A-Za-z][A-Za-z0-9+/]{2,}", reply)
    unspeakable = [word for word in latin if not re.search("[aeiouy]", word, re.I) or _is_jumble(word)]
    letters = sum(character.isalpha() for character in visible)
    return letters >= 12 and sum(map(len, unspeakable)) > 0.6 * len(visible)


def _is_jumble(word: str) -> bool:
    return bool(re.search("[b-df-hj-np-tv-xz]{5}", word, re.I)) or len(re.findall("[a-z][A-Z0-9]", word)) > 3


def _is_loop(words: list[str], visible: str) -> bool:
    phrases = [tuple(words[start : start + 3]) for start in range(len(words) - 2)]
    distinct = len(set(phrases))
    if len(phrases) >= 6 and distinct < min(_FEWEST_DISTINCT_PHRASES, 0.35 * len(phrases)):
        return True
    # Loops without spaces, as in "hahaha" or in Chinese.
    return len(visible) >= 24 and len({visible[start : start + 4] for start in range(len(visible) - 3)}) < min(
        _FEWEST_DISTINCT_PHRASES, 0.2 * len(visible)
    )
