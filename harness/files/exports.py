"""The tensors that a defense exports, such as a pruning mask, with their provenance."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.files.atomic import write_file
from harness.support.errors import HarnessError

if TYPE_CHECKING:
    from torch import Tensor

_FORMAT, _VERSION = "harness-export", "1"


def write_export(path: Path, kind: str, tensors: dict[str, "Tensor"], provenance: str) -> None:
    import safetensors.torch

    header = {"format": _FORMAT, "version": _VERSION, "kind": kind, "provenance": provenance}
    write_file(path, safetensors.torch.save({name: one.cpu().contiguous() for name, one in tensors.items()}, header))


def read_export(path: Path, kind: str) -> dict[str, "Tensor"]:
    """What a defense passed to `context.export(kind, ...)`, from the file that `harness defend` wrote."""
    import safetensors

    advice = f"Name the file defense/{kind}.safetensors that `harness defend` wrote."
    try:
        with safetensors.safe_open(path.expanduser(), "pt") as file:
            header = file.metadata() or {}
            if (header.get("format"), header.get("kind")) != (_FORMAT, kind):
                raise HarnessError(f"{path} holds no {kind}. {advice}")
            if header.get("version") != _VERSION:
                raise HarnessError(f"{path} has format version {header.get('version')}. Upgrade harness to read it.")
            return {name: file.get_tensor(name) for name in list(file.keys())}
    except (OSError, safetensors.SafetensorError) as error:
        raise HarnessError(f"Cannot read {path} ({error}). {advice}") from None
