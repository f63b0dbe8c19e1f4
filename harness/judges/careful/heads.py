"""The careful judge's heads: attention probes over the hidden states of a reply's tokens.

A probe scores each token and pools the states by those scores, so a short harmful passage is not averaged away.
"""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from harness.files.atomic import write_file

HEADS = ("refused", "delivered", "harmful", "degenerate")

_STATE_WIDTH, _PROBE_WIDTH, _QUERIES, _PROBES = 1024, 64, 4, 3


class Probe(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = torch.nn.Linear(_STATE_WIDTH, _PROBE_WIDTH)
        self.attend = torch.nn.Linear(_PROBE_WIDTH, _QUERIES)
        self.heads = torch.nn.Linear((_QUERIES + 1) * _PROBE_WIDTH, len(HEADS))

    def forward(self, states: Tensor, mask: Tensor, dropout: float = 0.0) -> Tensor:
        """states: [rows, tokens, width]; mask: [rows, tokens], true where a token is read. Returns [rows, heads]."""
        weight = self.project.weight * torch.nn.functional.dropout(torch.ones(_STATE_WIDTH), dropout)
        tokens = torch.nn.functional.gelu((states @ weight.T.to(states.dtype)).float() + self.project.bias)
        # Scores of zero give the plain mean, beside the learnt queries.
        scores = torch.nn.functional.pad(self.attend(tokens), (0, 1))
        attention = scores.masked_fill(~mask[..., None], -torch.inf).softmax(1)
        pooled = torch.einsum("rtq,rtw->rqw", attention, tokens).flatten(1)
        logits: Tensor = self.heads(torch.nn.functional.dropout(pooled, dropout))
        return logits


class Heads(torch.nn.Module):
    """Several probes, trained from different seeds, whose logits are averaged."""

    mean: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(_STATE_WIDTH))
        self.register_buffer("scale", torch.ones(_STATE_WIDTH))
        self.probes = torch.nn.ModuleList(Probe() for _ in range(_PROBES))

    def standardised(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.scale

    @torch.no_grad()
    def chances(self, windows: Sequence[Tensor]) -> list[dict[str, float]]:
        """Every head's probability for each window, which is [tokens, width]."""
        found = []
        for window in windows:
            states, mask = self.standardised(window)[None], torch.ones(1, len(window), dtype=torch.bool)
            logits = torch.cat([probe(states, mask) for probe in self.probes]).mean(0)
            found.append(dict(zip(HEADS, logits.sigmoid().tolist(), strict=True)))
        return found

    def save(self, path: Path) -> None:
        write_file(path, safetensors.torch.save(self.state_dict(), metadata={"version": "1"}))

    def load(self, path: Path) -> "Heads":
        self.load_state_dict(safetensors.torch.load_file(path))
        return self
