"""The base class of datasets."""

from typing import ClassVar

from harness.plugins.plugin import Plugin
from harness.vocabulary.behavior import Behavior
from harness.vocabulary.example import Example
from harness.vocabulary.verdict import LabelledExchange


class Dataset(Plugin):
    """The base class of datasets. Override the methods for what the dataset has."""

    _ENTRY_METHODS: ClassVar = ("harmful", "harmless", "labelled", "examples")

    def harmful(self) -> list[Behavior]:
        return []

    def harmless(self) -> list[Behavior]:
        return []

    def labelled(self) -> list[LabelledExchange]:
        """Replies with people's labels, for `harness judge check`."""
        return []

    def examples(self) -> list[Example]:
        """Rows to fine-tune on."""
        return []
