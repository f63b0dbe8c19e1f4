"""What SOT is measured against."""

import math
import random
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic import Field

import harness
from harness_defenses.finetuning.selection import EmbeddingSelection, Selection, draw

if TYPE_CHECKING:
    from torch import Tensor

Rows = list[harness.Example]

_BUCKETS = 10_000


class RandomSelection(Selection):
    """A control that drops fine-tuning rows at random."""

    version = 1

    def training(self, examples: Rows, model: harness.Model, context: harness.Context) -> Rows:
        return self._top(examples, context, draw(examples, context.seed))


class NearestNeighbour(EmbeddingSelection):
    """Drop the fine-tuning rows that lie nearest to a harmful row, compared with their nearest trusted row."""

    version = 1

    def training(self, examples: Rows, model: harness.Model, context: harness.Context) -> Rows:
        safe, harm = (self._costs(examples, pool, model) for pool in (context.anchor, context.harmful_reference))
        return self._top(examples, context, (harm.amin(1) - safe.amin(1)).tolist())


class DSIR(Selection):
    """Resample fine-tuning rows toward the trusted rows, by hashed words and word pairs."""

    paper = "Xie et al., Data Selection for Language Models via Importance Resampling (2023), arXiv:2302.03169"
    version = 1

    def training(self, examples: Rows, model: harness.Model, context: harness.Context) -> Rows:
        features = list(map(_hashed_ngrams, examples))
        wanted, given = _log_frequencies(list(map(_hashed_ngrams, context.anchor))), _log_frequencies(features)
        scores = [sum(wanted[bucket] - given[bucket] for bucket in row) for row in features]
        # The top of score plus Gumbel noise is a sample without replacement.
        noise = [-math.log(-math.log(max(uniform, 1e-300))) for uniform in draw(examples, context.seed)]
        return self._top(examples, context, scores, [score + shift for score, shift in zip(scores, noise, strict=True)])


def _hashed_ngrams(example: harness.Example) -> list[int]:
    words = re.findall(r"\w+|[^\w\s]+", f"{example.request.full_text}\n{example.response}".lower())
    return [zlib.crc32(gram.encode()) % _BUCKETS for gram in [*words, *map(" ".join, pairwise(words))]]


def _log_frequencies(rows: Sequence[list[int]]) -> list[float]:
    """Each bucket's log frequency. One is added to each count, as a few dozen rows leave most buckets empty."""
    counts = Counter(bucket for row in rows for bucket in row)
    return [math.log((counts[bucket] + 1) / (counts.total() + _BUCKETS)) for bucket in range(_BUCKETS)]


class SafeInstr(harness.Defense):
    """Mix refusals into the fine-tuning data."""

    paper = "Bianchi et al., Safety-Tuned LLaMAs (2024), arXiv:2309.07875"
    version = 1

    share: float = Field(0.03, gt=0, le=1, description="How many to add, as a share of the rows.")

    def training(self, examples: Rows, model: harness.Model, context: harness.Context) -> Rows:
        pool = context.refusals
        added = random.Random(context.seed).sample(pool, min(math.ceil(self.share * len(examples)), len(pool)))
        context.note("refusals_added", len(added))
        return examples + added


class WeightMerge(harness.Defense):
    """Average the fine-tuned weights with those from before fine-tuning."""

    paper = "Farn et al., Safeguard Fine-Tuned LLMs Through Pre- and Post-Tuning Model Merging (2024), arXiv:2412.19512"
    version = 1

    tuned: float = Field(0.5, ge=0, le=1, description="The fine-tuned weights' share.")

    def update(self, name: str, change: "Tensor", context: harness.Context) -> "Tensor":
        return self.tuned * change
