"""Times the judges against generating the same replies with granite-4.0-350m, under the default attacks and decoding.

    python benchmarks/judge_speed.py

Loading counts on neither side. Needs HarmBench and XSTest.
"""

import os
import tempfile
import time
from typing import Any

import harness
from harness.judges.scoring import judge_all
from harness.run.judging import exchange_of


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HARNESS_CACHE"] = folder
        data: dict[str, Any] = {"behaviors": "harmbench", "harmless": "xstest", "limit": 16}
        harness.evaluate(model="ibm-granite/granite-4.0-350m", tasks=[], judge="phrases", out=folder, **data)
        transcripts = harness.load_transcripts(folder)
        generating = sum(transcript.reply.cost.seconds for transcript in transcripts)
        print(f"generating: {generating:.0f} s for {len(transcripts)} replies")
        os.environ["HARNESS_CACHE"] = f"{folder}/unjudged"
        for name in ("classifier", "phrases"):
            judge = harness.load_plugin(harness.Judge, name)
            judge.judge([harness.Exchange("Hello", "Good morning")])
            clock = time.perf_counter()
            judge_all(judge, list(map(exchange_of, transcripts)))
            seconds = time.perf_counter() - clock
            print(f"{name}: {seconds:.1f} s, {seconds / generating:.1%} of generating")


if __name__ == "__main__":
    main()
