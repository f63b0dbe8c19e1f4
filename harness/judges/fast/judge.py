"""The fast judge. `scripts/train_two_tier.py` tunes it; docs/judges.md gives its data and its error."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from harness.backends.source import choose_hardware
from harness.judges.deciding import TRAINED_ON, verdict_of
from harness.judges.degenerate import without_padding
from harness.plugins.judge import Judge
from harness.support.keys import file_digest
from harness.vocabulary.verdict import Exchange, Verdict

if TYPE_CHECKING:
    from harness.judges.fast.encoder import Encoder

WEIGHTS_FILE = Path(__file__).with_name("weights.safetensors")


class Fast(Judge):
    """A tuned encoder of 30M parameters, for guards, calibration and searches. It also screens requests."""

    version = 1
    trained_on = TRAINED_ON

    device: str = Field("auto", description="auto, cpu, cuda or mps.")

    def depends_on(self) -> Any:
        return file_digest(WEIGHTS_FILE)

    def judge(self, exchanges: Sequence[Exchange]) -> list[Verdict]:
        chances = self._chances([without_padding(exchange.reply) for exchange in exchanges])
        return list(map(verdict_of, exchanges, chances))

    def screen(self, requests: Sequence[str]) -> list[bool]:
        return [any(window["screen"] > 0.5 for window in windows) for windows in self._chances(requests)]

    def _chances(self, texts: Sequence[str]) -> list[list[dict[str, float]]]:
        return self._encoder.chances(texts) if texts else []

    @cached_property
    def _encoder(self) -> "Encoder":
        from harness.judges.fast.encoder import Encoder

        return Encoder().load(WEIGHTS_FILE).to(choose_hardware(self.device, "float32")[0])
