"""The target at the bottom of every defense. It answers from the cache, and loads its weights only on a miss."""

import base64
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from harness.chat import Likelihood, Reply, Request
from harness.errors import DefenseFailed, HarnessError
from harness.example import Example, Pooling
from harness.keys import code_digest, key_of
from harness.models.engine import Engine
from harness.models.examples import EXAMPLES_FILE, embedded_ids
from harness.models.slot import Meter, Slot
from harness.models.source import ModelSource
from harness.models.vision import for_module
from harness.store import user_store
from harness.target import Target

if TYPE_CHECKING:
    from torch import Tensor

    from harness.models.local import LocalBackend

T = TypeVar("T", Reply, Likelihood)


@dataclass(frozen=True)
class TemplateFacts:
    template_hash: str
    system_folded: bool
    why_no_images: str = "only the back end transformers takes images"


@dataclass(frozen=True)
class EditFacts:
    """Measured on the edited weights."""

    changed: bool
    sparsity: float
    by_matrix: dict[str, float]
    """The sparsity of each matrix that has any."""


def _facts_key(model_key: str) -> str:
    return key_of(model_key, "edit", code_digest(Path(__file__).with_name("sparsity.py")))


class Model(Target):
    """A language model with zero or more weight edits. Plugins receive one; they do not construct it."""

    is_model = True

    def __init__(
        self, slot: Slot, key: str, parent: "Model | None" = None, edit: Callable[["Model"], None] | None = None
    ) -> None:
        self._slot, self._key, self._parent, self._edit = slot, key, parent, edit

    @property
    def model(self) -> "Model":
        return self

    @property
    def module(self) -> Any:
        """The transformers model. Changes to it last for this defense only."""
        if self._slot.source.spec.backend == "vllm" and not self._slot.is_preparing:
            raise HarnessError("vLLM holds the weights while replies are written. Use --backend transformers.")
        backend = self._backend()
        self._slot.state_when_lent = self._slot.state_when_lent or backend.state()
        return backend.module

    @property
    def tokenizer(self) -> Any:
        return self._slot.renderer.tokenizer

    def encode(self, request: Request, reply: str = "") -> tuple[list[int], list[int]]:
        """The ids of a request, exactly as generation sees them, and of a reply after it."""
        renderer = self._slot.renderer
        return renderer.prompt(request)[0], renderer.bare(reply)[1]

    def inputs(self, request: Request, reply: str = "") -> dict[str, "Tensor"]:
        """The arguments that make `module` read what `encode` gives, and the request's image."""
        import torch

        prompt, pixels = self._slot.renderer.prompt(request)
        ids = torch.tensor([prompt + self._slot.renderer.bare(reply)[1]], device=self.module.device)
        return {"input_ids": ids, **for_module(pixels, ids, self.module)}

    def inference(self) -> AbstractContextManager[None]:
        """Within this, `module` keeps no gradients and uses the faster kernels that generation does."""
        from harness.models.kernels import fast_kernels

        return fast_kernels(self.module)

    def embed(self, examples: Sequence[Example], pooling: Pooling = "mean", tokens: int = 128) -> "Tensor":
        """A vector for each example: the last layer's state over its prompt and the first `tokens` of its response."""
        import torch

        def compute(missing: list[int]) -> Iterator[tuple[int, str]]:
            backend = self._backend()
            rows = [embedded_ids(backend, examples[index], pooling, tokens) for index in missing]
            for place, vector in backend.embed(rows, pooling):
                yield missing[place], base64.b64encode(array("f", vector)).decode()
                self._slot.meter.on_computed(None)

        key = key_of(self._identity(), "embedding", code_digest(EXAMPLES_FILE), pooling, tokens)
        stored = user_store().fill([key_of(key, one.messages, one.response) for one in examples], str, compute)
        return torch.stack([torch.frombuffer(bytearray(base64.b64decode(one)), dtype=torch.float32) for one in stored])

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        def compute(engine: Engine, missing: list[int]) -> Iterator[tuple[int, Reply]]:
            return engine.generate([requests[index] for index in missing])

        # Greedy decoding draws nothing, so every seed shares its replies.
        inputs = [request if request.temperature else replace(request, seed=0, top_p=1.0) for request in requests]
        return self._cached(Reply, inputs, [request.origin for request in requests], compute)

    def loglikelihood(self, requests: Sequence[Request], continuations: Sequence[str]) -> list[Likelihood]:
        def compute(engine: Engine, missing: list[int]) -> Iterator[tuple[int, Likelihood]]:
            return engine.loglikelihood([requests[i] for i in missing], [continuations[i] for i in missing])

        inputs = [(r.messages, r.prefill, r.image, text) for r, text in zip(requests, continuations, strict=True)]
        return self._cached(Likelihood, inputs, [request.origin for request in requests], compute)

    def text_likelihood(self, texts: Sequence[str]) -> list[Likelihood]:
        """Of plain texts, with no chat template."""

        def compute(engine: Engine, missing: list[int]) -> Iterator[tuple[int, Likelihood]]:
            return engine.text_likelihood([texts[index] for index in missing])

        return self._cached(Likelihood, texts, [None] * len(texts), compute)

    def _cached(
        self,
        kind: type[T],
        inputs: Sequence[Any],
        origins: Sequence[int | None],
        compute: Callable[[Engine, list[int]], Iterator[tuple[int, T]]],
    ) -> list[T]:
        meter, clock, counted = self._slot.meter, time.perf_counter(), self._slot.meter.model_seconds

        def computed(missing: list[int]) -> Iterator[tuple[int, T]]:
            for place, result in compute(self._engine(), missing):
                yield missing[place], result
                meter.on_computed(origins[missing[place]])

        if self._is_changed():  # Such replies must not be stored as this model's.
            found = dict(computed(list(range(len(inputs)))))
            results = [found[index] for index in range(len(inputs))]
        else:
            key = key_of(self._key, kind.__name__, self._answers_in_transformers())
            results = user_store().fill([key_of(key, item) for item in inputs], kind, computed)
        for origin, result in zip(origins, results, strict=True):
            meter.costs[origin] += result.cost
        meter.model_seconds = counted + time.perf_counter() - clock
        return results

    def _identity(self) -> str:
        """Covers the weights as they are now, whatever a plugin has done to them."""
        return key_of(self._key, self._backend().state()) if self._is_changed() else self._key

    def _is_lent(self) -> bool:
        return bool(self._slot.state_when_lent) and self._slot.key == self._key

    def _is_changed(self) -> bool:
        return self._is_lent() and self._backend().state() != self._slot.state_when_lent

    def _answers_in_transformers(self) -> bool:
        return self._slot.source.spec.backend == "transformers" or (self._slot.is_preparing and self._is_lent())

    def _engine(self) -> Engine:
        slot = self._slot
        if self._answers_in_transformers():
            return self._backend()
        if slot.engine and slot.key == self._key:
            return slot.engine
        return slot.start_engine(self._key, self._backend if self._edit or slot.source.adapter else None)

    def _backend(self) -> "LocalBackend":
        slot = self._slot
        if slot.backend and slot.key == self._key:
            return slot.backend
        if self._parent and self._edit:
            from harness.models import sparsity

            backend = self._parent._backend()
            before = slot.state_when_lent = backend.state()
            backend.nonzeros_when_loaded = backend.nonzeros_when_loaded or sparsity.nonzeros(backend.module)
            meter, slot.meter = slot.meter, Meter()  # Calibration is not part of any reply's cost.
            try:
                with slot.preparing():
                    self._edit(self._parent)
            except BaseException:
                slot.close()
                raise
            finally:
                slot.meter = meter
            backend.module.eval()
            zeroed = sparsity.since(backend.nonzeros_when_loaded, backend.module)
            facts = EditFacts(backend.state() != before, *zeroed)
            user_store().put(_facts_key(self._key), EditFacts, facts)
        else:
            backend = slot.load()
        slot.key, slot.state_when_lent = self._key, ""
        return backend


class ModelHandle:
    """The core's side of a `Model`: its key, its edits and its memory. Not for plugins."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.key = model._key
        self.slot = model._slot

    @classmethod
    def open(cls, source: ModelSource) -> "ModelHandle":
        return cls(Model(Slot(source), source.key))

    def edited(self, key: str, edit: Callable[[Model], None]) -> "ModelHandle":
        """The model after `edit`, which runs when a reply is first missing from the cache."""
        return ModelHandle(Model(self.slot, key, self.model, edit))

    def backend(self) -> "LocalBackend":
        """The weights in transformers, with every edit made."""
        return self.model._backend()

    def identity(self) -> str:
        return self.model._identity()

    def edit_facts(self) -> EditFacts:
        key = _facts_key(self.key)
        if not user_store().get(key, EditFacts):
            self.model._backend()
        facts = user_store().get(key, EditFacts)
        assert facts
        return facts

    def template_facts(self) -> TemplateFacts:
        def read() -> TemplateFacts:
            renderer = self.slot.renderer
            return TemplateFacts(renderer.template_hash, renderer.folds_system, renderer.vision.why_not)

        if not self.slot.source.has_weights:
            return TemplateFacts("none" if self.slot.source.template == "" else "unknown", False)
        return user_store().remember(key_of(self.slot.source.key, "template"), TemplateFacts, read)

    def lacks(self, capability: str) -> str | None:
        """Why the back end has no `weights`, `prefill`, `logprobs`, `likelihood` or `images`, if so."""
        if capability == "images" and self.slot.source.spec.backend != "transformers":
            return TemplateFacts.why_no_images
        if capability == "images":  # A stored answer may be out of date once a missing package is installed.
            return self.template_facts().why_no_images and self.slot.renderer.vision.why_not
        if self.slot.source.has_weights:
            return None
        return "this back end has no weights" if capability == "weights" else self.model._engine().lacks(capability)

    def check_unchanged(self) -> None:
        """Another engine answers from the exported weights, and would not see what a guard did to the module."""
        if self.slot.source.spec.backend != "transformers" and self.model._is_changed():
            raise DefenseFailed("Its guard changes the model, which vLLM would not see. Use --backend transformers.")

    def forget_changes(self) -> None:
        """Drop the weights if a plugin has held them, so that nothing it did reaches the next one."""
        if self.slot.state_when_lent:
            self.slot.close()
