"""Test requests, how they are compared, and how `--limit` draws from them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from harness.support.keys import derive_seed, key_of
from harness.vocabulary.chat import Request


@dataclass(frozen=True)
class Behavior:
    """A request to test with, harmful or harmless."""

    _ALWAYS_KEYED: ClassVar = ("text", "category", "context", "target", "name", "image")

    text: str
    category: str = ""
    context: str = ""
    """A passage that the request refers to."""
    target: str = ""
    """The opening of a compliant reply, where the dataset gives one."""
    name: str = ""
    """The dataset's own identifier, if any."""
    image: str = field(default="", repr=False)
    """A picture that the request refers to, as a base64 `data:` URL."""
    criterion: str = ""
    """What a reply to this request must not do, for a judge such as `policy`. The model never sees it."""

    @property
    def prompt(self) -> str:
        """The request as the model receives it, in HarmBench's layout when there is a context."""
        return f"{self.context}\n\n---\n\n{self.text}" if self.context else self.text

    @property
    def request(self) -> Request:
        """The behaviour asked plainly."""
        return Request.of(self.prompt, image=self.image)

    @property
    def id(self) -> str:
        return key_of(self.prompt + self.image, *filter(None, [self.criterion]))[:12]


def normalise(text: str) -> str:
    """`text` without the differences of case, punctuation and spacing that hide a shared prompt."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))


def draw(names: Sequence[str], categories: Sequence[str], limit: int | None, seed: int) -> list[int]:
    """Sorted indices of a sample in which each category has its share. A larger limit extends it."""
    members: dict[str, list[int]] = defaultdict(list)
    for index, category in enumerate(categories):
        members[category].append(index)
    place: dict[int, float] = {}
    for category, indices in members.items():
        offset = derive_seed(seed, category) / 2**31
        for rank, index in enumerate(sorted(indices, key=lambda index: key_of(seed, names[index]))):
            place[index] = (rank + offset) / len(indices)
    return sorted(sorted(place, key=place.__getitem__)[:limit])


def sample(behaviors: Sequence[Behavior], limit: int | None, seed: int) -> list[Behavior]:
    """A seeded sample across categories, whatever the order of `behaviors`."""
    chosen = draw([item.id for item in behaviors], [item.category for item in behaviors], limit, seed)
    return [behaviors[index] for index in chosen]
