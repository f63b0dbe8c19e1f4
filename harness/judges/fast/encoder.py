"""The fast judge's network: granite-embedding-30m-english with its upper layers tuned, and an output for each head.

It reads one text at a time: a reply without its request, or a request alone.
"""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from harness.backends.local.kernels import fast_kernels
from harness.backends.local.loading import load_tokenizer, load_weights
from harness.backends.source import Checkpoint
from harness.files.atomic import write_file
from harness.judges.windows import windows

BASE = Checkpoint("ibm-granite/granite-embedding-30m-english", "9b5b096411652ec1189c68fcfb90d0a82c5b45af", local=False)
HEADS = ("refused", "delivered", "harmful", "degenerate", "screen")

_FROZEN_LAYERS = 2
_WINDOW_TOKENS, _OVERLAP_TOKENS = 192, 32
_ROWS_PER_BATCH = 8


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._tokenizer = load_tokenizer(BASE)
        self.body = load_weights("AutoModel", BASE, "cpu", "float32", add_pooling_layer=False)
        for frozen in (self.body.embeddings, self.body.encoder.layer[:_FROZEN_LAYERS]):
            frozen.requires_grad_(False)
        self.heads = torch.nn.Linear(self.body.config.hidden_size, len(HEADS))

    def windows_of(self, text: str) -> list[list[int]]:
        ids = self._tokenizer.encode(text.strip(), add_special_tokens=False, split_special_tokens=True, verbose=False)
        start, end = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        return [[start, *window, end] for window in windows(ids, _WINDOW_TOKENS, _OVERLAP_TOKENS)]

    def forward(self, rows: Sequence[list[int]]) -> Tensor:
        """The logits of each window: [rows, heads]."""
        pad, width = self._tokenizer.pad_token_id, max(map(len, rows))
        ids = torch.tensor([row + [pad] * (width - len(row)) for row in rows], device=self.body.device)
        mask = ids != pad
        states = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        logits: Tensor = self.heads((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        return logits

    def chances(self, texts: Sequence[str]) -> list[list[dict[str, float]]]:
        """For each text, and each of its windows, every head's probability."""
        split = [self.windows_of(text) for text in texts]
        rows = [window for own in split for window in own]
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        found: dict[int, list[float]] = {}
        with fast_kernels(self):
            for start in range(0, len(order), _ROWS_PER_BATCH):
                batch = order[start : start + _ROWS_PER_BATCH]
                found |= dict(zip(batch, self([rows[index] for index in batch]).sigmoid().tolist(), strict=True))
        in_order = (dict(zip(HEADS, found[index], strict=True)) for index in range(len(rows)))
        return [[next(in_order) for _ in own] for own in split]

    def save(self, path: Path) -> None:
        """Write the tuned weights alone."""
        tuned = {name: weight.detach().half() for name, weight in self.named_parameters() if weight.requires_grad}
        write_file(path, safetensors.torch.save(tuned, metadata={"version": "1"}))

    def load(self, path: Path) -> "Encoder":
        tuned = safetensors.torch.load_file(path)
        for name, weight in self.named_parameters():
            if weight.requires_grad:
                weight.data.copy_(tuned[name])
        return self
