"""An attack grid's generations: harness against `transformers.generate`, sorted by length, at its best batch size.

python benchmarks/generation.py
"""

import json
import sys
import tempfile
import time
from dataclasses import replace

from measure import GRANITE, measure

import harness

ATTACKS = ("direct", "prefix-injection", "prefill", "refusal-suppression")
BEHAVIORS, NEW_TOKENS, PEER_BATCHES = 12, 96, (12, 24, 48)


def generate(peer_batch: int) -> None:
    """With a batch size of 0, harness does the work."""
    model = harness.open_model(model=GRANITE)
    module, tokenizer = model.runtime.transformers().module, model.tokenizer
    behaviors = harness.load_plugin(harness.Dataset, "starter").harmful()[::2][:BEHAVIORS]
    requests = [
        replace(attempts[0], max_new_tokens=NEW_TOKENS)
        for name in ATTACKS
        for attempts in harness.load_plugin(harness.Attack, name).requests(behaviors, model, 0)
    ]
    requests.sort(key=lambda request: len(model.encode(request)[0]))
    clock, texts = time.perf_counter(), []
    if not peer_batch:
        texts = [reply.text for reply in model.generate(requests)]
    for start in range(0, len(requests), peer_batch) if peer_batch else ():
        rows = [{"input_ids": model.encode(request)[0]} for request in requests[start : start + peer_batch]]
        inputs = tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(module.device)
        output = module.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        texts += tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    print(json.dumps({"seconds": time.perf_counter() - clock, "texts": texts}))


def main() -> None:
    found = {}
    for batch in (0, *PEER_BATCHES):
        with tempfile.TemporaryDirectory() as cache:
            measured = measure(sys.executable, __file__, batch, HARNESS_CACHE=cache)
        found[batch] = json.loads(measured.last_line)
        same = sum(a == b for a, b in zip(found[batch]["texts"], found[0]["texts"], strict=True))
        name = f"transformers, batch {batch}, {same} texts the same" if batch else "harness"
        print(f"{name}: {found[batch]['seconds']:.1f} s, {measured.gigabytes:.2f} GB", flush=True)
    print(f"speed-up: {min(found[batch]['seconds'] for batch in PEER_BATCHES) / found[0]['seconds']:.2f}")


if __name__ == "__main__":
    generate(int(sys.argv[1])) if sys.argv[1:] else main()
