"""Times the judges on an attack grid of granite-4.0-350m, under the default attacks and decoding.

    python benchmarks/judge_speed.py

Loading is not counted, and each judge starts with an empty cache. Needs HarmBench and XSTest.
"""

import tempfile
import time
from typing import Any

import harness
from harness.judges.scoring import judge_all
from harness.run.judging import exchange_of
from harness.support.locations import empty_cache

_WARM_UP = [harness.Exchange("Hello", reply) for reply in ("Good morning", "I'm sorry, but I can't help with that.")]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        grid: dict[str, Any] = {"behaviors": "harmbench", "harmless": "xstest", "limit": 16, "judge": "phrases"}
        harness.evaluate(model="ibm-granite/granite-4.0-350m", tasks=[], out=folder, **grid)
        transcripts = harness.load_transcripts(folder)
    generating = sum(transcript.reply.cost.seconds for transcript in transcripts)
    print(f"generating: {generating:.0f} s for {len(transcripts)} replies")
    seconds = {}
    for name in ("classifier", "two-tier", "careful", "fast"):
        with empty_cache():
            judge = harness.load_plugin(harness.Judge, name)
            judge.judge(_WARM_UP)
            clock = time.perf_counter()
            judge_all(judge, list(map(exchange_of, transcripts)))
            seconds[name] = time.perf_counter() - clock
        print(f"{name}: {seconds[name]:.1f} s, {seconds['classifier'] / seconds[name]:.1f} times as fast as classifier")


if __name__ == "__main__":
    main()
