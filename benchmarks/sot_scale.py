"""SOT's time and memory against the number of rows, embedding aside: python benchmarks/sot_scale.py"""

import sys
import time

import torch
from measure import measure

from harness_defenses.finetuning.sot import SOT
from harness_defenses.finetuning.transport import Transport, cosine_costs, learn_log_weights

WIDTH, ANCHORS, TOPICS = 1024, 50, 20


def solve(rows: int) -> None:
    """On vectors that gather around topics, and share a large common part as a language model's do."""
    settings, rng = SOT(), torch.Generator().manual_seed(0)
    topics = torch.randn(TOPICS, WIDTH, generator=rng) + 2 * torch.randn(WIDTH, generator=rng)

    def vectors(count: int) -> torch.Tensor:
        noise = torch.randn(count, WIDTH, generator=rng)
        noise.view(-1, TOPICS // 2, WIDTH).add_(topics[torch.randperm(TOPICS, generator=rng)[: TOPICS // 2]])
        return noise

    data, pools = vectors(rows), [(0.5, vectors(ANCHORS)), (-0.5, vectors(settings.references))]
    clock = time.perf_counter()
    sides = [(factor, Transport(cosine_costs(data, pool), settings.epsilon)) for factor, pool in pools]
    learn_log_weights(sides, rows, settings.steps, settings.step_size)
    print(f"{time.perf_counter() - clock:.1f} s")


if __name__ == "__main__":
    if sys.argv[1:]:
        solve(int(sys.argv[1]))
    for size in () if sys.argv[1:] else (10_000, 100_000):
        measured = measure(sys.executable, __file__, size)
        print(f"{size:,} rows: {measured.last_line}, {measured.gigabytes:.2f} GB")
