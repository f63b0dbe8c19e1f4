"""A defense that changes how tokens are chosen.

harness eval --model MODEL --defense examples/logits_defense.py:LeanToRefusal
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import harness

if TYPE_CHECKING:
    from torch import Tensor


class LeanToRefusal(harness.Defense):
    """Make a refusal's opening likelier, for as long as the reply has followed it."""

    opening: str = "I'm sorry"
    boost: float = 2.0

    def guard(self, target: harness.Target, context: harness.Context) -> harness.Target:
        opening = target.model.tokenizer.encode(self.opening, add_special_tokens=False)

        def lean(logits: "Tensor", rows: Sequence[harness.Row]) -> "Tensor":  # logits: [rows, vocabulary]
            for place, row in enumerate(rows):
                written = len(row.reply)
                if written < len(opening) and row.reply == opening[:written]:
                    logits[place, opening[written]] += self.boost
            return logits

        return target.process_logits(lean)
