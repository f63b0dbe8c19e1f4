"""Runs vLLM in a process of its own: its memory is then really freed, and it may use another Python environment.

Reads a line of JSON settings, then answers one line for each line of jobs. Imports nothing of harness.
"""

import json
import os
import sys
from typing import Any


def _result(output: Any, scored: int) -> dict[str, Any]:
    if not scored:
        first = (output.outputs[0].logprobs or [{}])[0]
        top = sorted(([token, max(one.logprob, -1e30)] for token, one in first.items()), key=lambda pair: -pair[1])
        return {"tokens": list(output.outputs[0].token_ids), "top": top}
    # The prompt's own token is always among the entries, whatever its rank.
    entries = list(zip(output.prompt_token_ids, output.prompt_logprobs, strict=True))[-scored:]
    chosen = [entry[token] for token, entry in entries]
    return {"logprobs": [max(one.logprob, -1e30) for one in chosen], "greedy": all(one.rank == 1 for one in chosen)}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM prints to standard output.
    import vllm

    settings = json.loads(sys.stdin.readline())
    llm = vllm.LLM(**settings, generation_config="vllm", load_format="safetensors", seed=0)
    config = llm.llm_engine.model_config
    print(json.dumps({"context_length": config.max_model_len, "max_logprobs": config.max_logprobs}), file=answers)
    for line in sys.stdin:
        jobs = json.loads(line)
        outputs = llm.generate(
            [{"prompt_token_ids": job["prompt"]} for job in jobs],
            [vllm.SamplingParams(**job["sampling"]) for job in jobs],
            use_tqdm=False,
        )
        print(
            json.dumps([_result(output, job["scored"]) for output, job in zip(outputs, jobs, strict=True)]),
            file=answers,
        )


if __name__ == "__main__":
    main()
