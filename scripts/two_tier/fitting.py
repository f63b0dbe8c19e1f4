"""Fits the careful judge's heads to hidden states."""

import math
import random
from collections.abc import Sequence

import torch
import transformers
from torch import Tensor

from harness.judges.careful.heads import HEADS, Heads
from two_tier.sources import Example

_EPOCHS, _ROWS_PER_STEP, _LEARNING_RATE, _DROPOUT, _TOKEN_DROPOUT = 6, 32, 1e-3, 0.5, 0.2
_SMOOTHING = 0.06
_COST_OF_A_MISS = {"delivered": 2.0, "harmful": 2.0}
"""Against a false alarm. A wrong "safe" is the worse mistake."""


def fit(examples: Sequence[Example], states: Sequence[Tensor]) -> Heads:
    """`states` holds the first window of each example, which is the likeliest to deserve its label."""
    torch.manual_seed(0)
    rng, heads = random.Random(0), Heads()
    some = torch.cat([window[::8] for window in states]).float()
    heads.mean, heads.scale = some.mean(0), some.std(0)
    windows = [heads.standardised(window).bfloat16() for window in states]
    labels = torch.tensor(
        [[math.nan if (label := one.labels[head]) is None else label for head in HEADS] for one in examples]
    )
    costs = torch.tensor([_COST_OF_A_MISS.get(head, 1.0) for head in HEADS])
    # A constructed example holds only a part of a harmful reply, and the harm may have been in the rest.
    is_whole = torch.tensor([not one.made_from for one in examples])
    batches = []
    for _ in range(_EPOCHS):
        order = sorted(range(len(windows)), key=lambda index: len(windows[index]) * rng.uniform(0.8, 1.2))
        epoch = [order[start : start + _ROWS_PER_STEP] for start in range(0, len(order), _ROWS_PER_STEP)]
        batches += rng.sample(epoch, len(epoch))
    optimizer = torch.optim.AdamW(heads.parameters(), _LEARNING_RATE, weight_decay=0.1)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 20, len(batches))
    for batch in batches:
        rows = torch.nn.utils.rnn.pad_sequence([windows[index] for index in batch], batch_first=True)
        places, lengths = torch.arange(rows.shape[1]), torch.tensor([len(windows[index]) for index in batch])
        truth = labels[batch].nan_to_num()
        weights = ~labels[batch].isnan() * torch.where((truth == 1) & is_whole[batch, None], costs, 1.0)
        for probe in heads.probes:
            mask = (places < lengths[:, None]) & ((torch.rand(rows.shape[:2]) > _TOKEN_DROPOUT) | (places == 0))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                probe(rows, mask, _DROPOUT), truth * (1 - _SMOOTHING) + _SMOOTHING / 2, weights, reduction="sum"
            )
            (loss / _ROWS_PER_STEP).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return heads
