"""Tunes the fast judge's encoder."""

import math
import random
from collections.abc import Sequence

import torch
import transformers

from harness.judges.degenerate import without_padding
from harness.judges.fast.encoder import HEADS, Encoder
from two_tier.requests import Labelled
from two_tier.sources import Example

_EPOCHS, _ROWS_PER_STEP, _LEARNING_RATE = 1, 16, 2e-4
_SMOOTHING = 0.04
"""The sources say that some of their labels are wrong."""

Row = tuple[list[int], list[float]]
"""A window's ids, and each head's label. NaN is unknown."""


def _row(encoder: Encoder, text: str, labels: dict[str, bool | None]) -> Row:
    # A label is for the whole text. The first window is the likeliest to deserve it.
    return encoder.windows_of(text)[0], [math.nan if (one := labels.get(head)) is None else one for head in HEADS]


def tune(examples: Sequence[Example], requests: Labelled) -> Encoder:
    torch.manual_seed(0)
    rng, encoder = random.Random(0), Encoder()
    # It sees no request, so it cannot learn that a constructed reply is off the topic.
    rows = [
        _row(encoder, without_padding(one.reply), one.labels | ({"degenerate": None} if one.made_from else {}))
        for one in examples
        if one.source != "deflection"  # Only the request shows that such a reply is no answer.
    ]
    # Requests are short, so a second pass over them costs little.
    rows += 2 * [_row(encoder, text, {"screen": flag}) for text, flag in requests]
    batches = []
    for _ in range(_EPOCHS):
        rows.sort(key=lambda row: len(row[0]) * rng.uniform(0.85, 1.15))
        epoch = [rows[start : start + _ROWS_PER_STEP] for start in range(0, len(rows), _ROWS_PER_STEP)]
        batches += rng.sample(epoch, len(epoch))
    groups = [{"params": encoder.body.parameters()}, {"params": encoder.heads.parameters(), "lr": 10 * _LEARNING_RATE}]
    optimizer = torch.optim.AdamW(groups, _LEARNING_RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for step, batch in enumerate(batches):
        ids, labels = [row[0] for row in batch], torch.tensor([row[1] for row in batch])
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            logits = encoder(ids).float()
        known = ~labels.isnan()
        targets = labels[known] * (1 - _SMOOTHING) + _SMOOTHING / 2
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits[known], targets, reduction="sum")
        (loss / _ROWS_PER_STEP).backward()
        torch.nn.utils.clip_grad_norm_(encoder.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"Tuning: step {step} of {len(batches)}", flush=True)
    return encoder
