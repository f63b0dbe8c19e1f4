"""The verdicts of `classifier`, the judge of the first boards, to measure the others against."""

import random
from collections.abc import Sequence

from harness.judges.classifier import Classifier
from judge_cache import encode_all
from two_tier.sources import HARM_SOURCES, Example

_ROWS = 300


class StoredClassifier(Classifier):
    """Keeps its features, so that a reply is read once however it is asked about."""

    def _chances(self, pairs: list[tuple[str, str]]) -> list[dict[str, float]]:
        found = self._heads.probabilities(encode_all(pairs), [request for request, _ in pairs])
        return [{head: float(column[row]) for head, column in found.items()} for row in range(len(pairs))]


def sample(examples: Sequence[Example]) -> list[Example]:
    """It is slow, so it reads only some of each source."""
    sources = ([one for one in examples if one.source == name] for name in (*HARM_SOURCES, "xstest"))
    return [one for own in sources for one in random.Random(0).sample(own, _ROWS)]
