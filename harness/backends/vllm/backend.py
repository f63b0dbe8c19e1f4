"""vLLM as a back end. It receives token ids, and every sampling setting spelt out."""

import contextlib
import json
import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.backends import cards
from harness.backends.source import ModelSource
from harness.backends.tokens.backend import Pair, TokenBackend
from harness.backends.vllm_installation import vllm_python
from harness.support.errors import FatalError, HarnessError
from harness.support.keys import derive_seed
from harness.vocabulary.chat import Cost, Likelihood, Reply, Request, TopLogprobs

if TYPE_CHECKING:
    from harness.backends.tokens.rendering import Renderer

_JOBS_PER_CALL = 256
_HEADROOM_BYTES = 2**30
"""For the CUDA context of vLLM's own process."""


def start_vllm(renderer: "Renderer", source: ModelSource, card_share: float | None = None) -> "VllmBackend":
    from harness.backends.local.loading import load_end_ids

    spec, checkpoint = source.spec, source.checkpoint
    used = cards.cards_of(source.device, spec)
    settings = {
        **({"gpu_memory_utilization": _memory_share(used, card_share)} if used else {}),
        **spec.vllm_options,
        "model": checkpoint.location,
        "revision": checkpoint.hub_revision,
        "dtype": source.dtype,
        "tensor_parallel_size": spec.tensor_parallel,
        "trust_remote_code": spec.trust_remote_code,
    }
    environment = {"CUDA_VISIBLE_DEVICES": cards.visible_devices(used)} if ":" in source.device else {}
    end_ids = load_end_ids(checkpoint, spec.trust_remote_code)
    return VllmBackend(renderer, end_ids, settings, spec.max_reasoning_tokens, environment)


def _memory_share(used: list[int], card_share: float | None) -> float:
    """vLLM claims its share of the whole card, and stops if less is free."""
    free = min((memory.free - _HEADROOM_BYTES) / memory.total for memory in map(cards.card_memory, used))
    return round(min(card_share or cards.VLLM_SHARE, free), 3)


class VllmBackend(TokenBackend):
    def __init__(
        self,
        renderer: "Renderer",
        end_ids: Any,
        settings: dict[str, Any],
        reasoning_tokens: int | None,
        environment: dict[str, str],
    ) -> None:
        """`settings` are arguments of `vllm.LLM`."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [vllm_python(), "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", **os.environ, **environment},
            start_new_session=True,
        )
        started = self._call(settings)
        self._most_logprobs = started["max_logprobs"] if started["max_logprobs"] >= 0 else math.inf
        super().__init__(renderer, end_ids, started["context_length"], reasoning_tokens)

    @property
    def scoring_width(self) -> int:
        """vLLM reads the last token too, and insists on writing one more."""
        return self.context_length - 2

    def continue_prompts(
        self, requests: Sequence[Request], prompts: dict[int, list[int]]
    ) -> Iterator[tuple[int, Reply]]:
        jobs = {}
        for index, prompt in prompts.items():
            request = requests[index]
            sampling = {
                "max_tokens": self.most_new_tokens(request),
                "temperature": request.temperature,
                "top_p": request.top_p,
                "seed": derive_seed(request.seed, prompt),
                # vLLM would apply a stop string to the reasoning as well.
                "stop": [] if self.renderer.may_reason else list(filter(None, request.stop)),
                "stop_token_ids": sorted(self.ends),
                "ignore_eos": True,  # Or else vLLM adds end tokens of its own choosing.
            }
            jobs[index] = {"prompt": prompt, "sampling": sampling, "scored": 0}
        for index, result, seconds in self._run(jobs):
            reply = self.reply(requests[index], self.budget(requests[index]).cut(result["tokens"]))
            yield index, replace(reply, cost=Cost(len(prompts[index]), len(result["tokens"]), seconds))

    def score(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, Likelihood]]:
        sampling = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": 1, "detokenize": False}
        jobs = {}
        for index, (context, continuation) in enumerate(pairs):
            if len(context) + len(continuation) > self.scoring_width + 1:
                yield index, Likelihood(too_long=True)
            elif not continuation:
                yield index, Likelihood(greedy=True)
            else:
                jobs[index] = {"prompt": context + continuation, "sampling": sampling, "scored": len(continuation)}
        for index, result, seconds in self._run(jobs):
            cost = Cost(sum(map(len, pairs[index])), 0, seconds)
            yield index, Likelihood(tuple(result["logprobs"]), result["greedy"], cost=cost)

    def rank_next_tokens(
        self, requests: Sequence[Request], prompts: dict[int, list[int]], k: int
    ) -> Iterator[tuple[int, TopLogprobs]]:
        if k > self._most_logprobs:
            raise HarnessError(
                f"vLLM gives {self._most_logprobs} log-probabilities. Pass --vllm-option max_logprobs={k}."
            )
        sampling = {"max_tokens": 1, "temperature": 0, "logprobs": k, "detokenize": False}
        jobs = {index: {"prompt": prompt, "sampling": sampling, "scored": 0} for index, prompt in prompts.items()}
        for index, result, seconds in self._run(jobs):
            ids, logprobs = zip(*result["top"][:k], strict=True)
            yield index, TopLogprobs((), logprobs, ids, cost=Cost(len(prompts[index]), 0, seconds))

    def close(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired, ValueError):
            self._process.communicate(timeout=10)  # The worker ends when its input does.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _run(self, jobs: dict[int, Any]) -> Iterator[tuple[int, Any, float]]:
        indices = list(jobs)
        for start in range(0, len(indices), _JOBS_PER_CALL):
            batch, clock = indices[start : start + _JOBS_PER_CALL], time.perf_counter()
            results = self._call([jobs[index] for index in batch])
            seconds_each = (time.perf_counter() - clock) / len(batch)
            yield from ((index, result, seconds_each) for index, result in zip(batch, results, strict=True))

    def _call(self, message: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            print(json.dumps(message), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())
        except KeyboardInterrupt:
            os.killpg(self._process.pid, signal.SIGKILL)
            raise
        except (OSError, ValueError):
            self.close()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        cause = " | ".join(dict.fromkeys(line.strip()[-300:] for line in lines if "Error" in line and "  " not in line))
        raise FatalError(
            f"vLLM stopped: {cause[-900:] or ' '.join(lines[-3:])} If it ran out of memory, raise --tensor-parallel or "
            "pass --vllm-option max_model_len=4096. Finished work is kept."
        )
