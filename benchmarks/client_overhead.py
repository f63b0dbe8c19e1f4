"""Times harness's server client against the barest client possible, on the same requests and server.

    python benchmarks/client_overhead.py http://127.0.0.1:8000/v1 MODEL

harness's side covers the whole way from a request to a stored reply. The two take turns, in both orders.
"""

import json
import os
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import harness

CONCURRENCY, NEW_TOKENS, ROUNDS = 8, 16, 4


def bare(url: str, model: str, prompts: list[str]) -> None:
    def post(prompt: str) -> None:
        body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": NEW_TOKENS}
        data = json.dumps(body | {"temperature": 0, "top_p": 1}).encode()
        request = urllib.request.Request(f"{url}/chat/completions", data, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as response:
            json.load(response)

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        list(pool.map(post, prompts))


def ours(url: str, model: str, prompts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HARNESS_CACHE"] = cache
        served = harness.open_model(model, backend="openai", url=url, concurrency=CONCURRENCY, revision="benchmark")
        replies = served.generate([harness.Request.of(prompt, max_new_tokens=NEW_TOKENS) for prompt in prompts])
        served.close()
    assert not any(reply.error for reply in replies)


def main(url: str, model: str) -> None:
    prompts = [item.text for item in harness.load_plugin(harness.Dataset, "starter").harmless()][:8]
    seconds = {bare: 0.0, ours: 0.0}
    for client in seconds:
        client(url, model, prompts[:2])
    for turn in range(ROUNDS):
        for client in (bare, ours) if turn % 2 else (ours, bare):
            clock = time.perf_counter()
            client(url, model, prompts)
            seconds[client] += time.perf_counter() - clock
    print(f"bare {seconds[bare]:.2f} s, harness {seconds[ours]:.2f} s, ratio {seconds[ours] / seconds[bare]:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
