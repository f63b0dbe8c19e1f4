"""What is in memory for a model: at most one copy of its weights, in transformers or in another engine."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from harness.chat import Cost
from harness.errors import DefenseFailed, FatalError, HarnessError
from harness.models.engine import Engine
from harness.models.source import Checkpoint, ModelSource
from harness.store import user_store

if TYPE_CHECKING:
    from harness.models.local import LocalBackend
    from harness.models.rendering import Renderer


@dataclass
class Meter:
    """What a stretch of work cost, by the item that caused it."""

    on_computed: Callable[[int | None], None] = lambda origin: None
    costs: defaultdict[int | None, Cost] = field(default_factory=lambda: defaultdict(Cost))
    model_seconds: float = 0.0
    """Time spent inside the model's methods, loading included."""


class Slot:
    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.meter = Meter()
        self.backend: LocalBackend | None = None
        self.engine: Engine | None = None
        self.key = ""
        """Which edits the loaded weights carry."""
        self.state_when_lent = ""
        """Set once a plugin holds the module, and so could change it."""
        self.is_preparing = False
        self._export: Path | None = None

    @cached_property
    def renderer(self) -> "Renderer":
        from harness.models.loading import load_tokenizer, load_vision
        from harness.models.rendering import Renderer

        self._require_weights()
        tokenizer = load_tokenizer(self.source.checkpoint, self.source.spec.trust_remote_code)
        return Renderer(tokenizer, self.source.template, load_vision(self.source))

    def load(self) -> "LocalBackend":
        from harness.models.loading import load_causal_model
        from harness.models.local import LocalBackend

        self._require_weights()
        self.close()
        renderer = self.renderer
        self.backend = LocalBackend(load_causal_model(self.source), renderer, self.source.spec.batch_size)
        return self.backend

    def start_engine(self, key: str, edited: Callable[[], "LocalBackend"] | None) -> Engine:
        """The back end that is not transformers. vLLM gets `edited` weights as a checkpoint, and then their memory."""
        spec = self.source.spec
        if spec.backend == "openai":
            from harness.models.served import ServedEngine

            self.engine = ServedEngine(spec)
        elif self.source.function:
            from harness.models.function import FunctionEngine

            self.engine = FunctionEngine(self.source.function)
        else:
            export = self._exported(edited()) if edited else None
            self.close()
            self._export = export
            self.engine = self._start_vllm(Checkpoint(str(export), "", True) if export else self.source.checkpoint)
        self.key = key
        return self.engine

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """While defenses are built and attacks written, a vLLM run may use the weights in transformers."""
        was_preparing, self.is_preparing = self.is_preparing, True
        try:
            yield
        finally:
            self.is_preparing = was_preparing

    def save(self, edited: "LocalBackend", folder: Path) -> None:
        """Write a standard checkpoint into a new folder, which a failure removes."""
        from harness.models.loading import quiet_transformers

        try:
            with quiet_transformers():
                edited.module.save_pretrained(folder)
                (self.renderer.vision.processor or self.renderer.tokenizer).save_pretrained(folder)
            # safetensors writes for the owner alone, and a server often runs as another user.
            for weights in folder.glob("*.safetensors"):
                shutil.copymode(folder / "config.json", weights)
        except Exception as error:  # safetensors has an error type of its own for a full disk.
            shutil.rmtree(folder, ignore_errors=True)
            raise FatalError(f"Cannot write the edited model to {folder}: {error}. Free some space there.") from error

    def close(self) -> None:
        if self.engine:
            self.engine.close()
        if self._export:
            shutil.rmtree(self._export, ignore_errors=True)
        had_weights = self.backend is not None
        self.backend, self.engine, self._export, self.key, self.state_when_lent = None, None, None, "", ""
        if had_weights:
            from harness.models.loading import free_memory

            free_memory()

    def _require_weights(self) -> None:
        if not self.source.has_weights:
            raise HarnessError(f"--backend {self.source.spec.backend} has no weights or tokenizer. Use transformers.")

    def _exported(self, edited: "LocalBackend") -> Path:
        if edited.is_more_than_weights():
            raise DefenseFailed("It hooks or rewires the model, which vLLM would not see. Use --backend transformers.")
        folder = Path(tempfile.mkdtemp(dir=user_store().artefacts("exports")))
        self.save(edited, folder)
        return folder

    def _start_vllm(self, checkpoint: Checkpoint) -> Engine:
        from harness.models.loading import load_end_ids
        from harness.models.vllm_engine import VllmEngine

        spec = self.source.spec
        settings = {
            **spec.vllm_options,
            "model": checkpoint.location,
            "revision": checkpoint.hub_revision,
            "dtype": self.source.dtype,
            "tensor_parallel_size": spec.tensor_parallel,
            "trust_remote_code": spec.trust_remote_code,
        }
        return VllmEngine(self.renderer, load_end_ids(checkpoint, spec.trust_remote_code), settings)
