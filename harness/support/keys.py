"""Stable hashes: cache keys, derived seeds and file digests."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel


def keyed_fields(value: Any) -> dict[str, Any]:
    """The fields of a dataclass or pydantic model that go into its hash.

    A class whose hashes are published lists its first fields in `_ALWAYS_KEYED`. A field that is added later counts
    only where it differs from its default, so adding one moves no hash.
    """
    if isinstance(value, BaseModel):
        values = value.model_dump(mode="json")
        defaults = {name: field.default for name, field in type(value).model_fields.items()}
    else:
        fields = [field for field in dataclasses.fields(value) if field.compare]
        values = {field.name: getattr(value, field.name) for field in fields}
        defaults = {
            field.name: field.default_factory() if callable(field.default_factory) else field.default
            for field in fields
        }
    always = getattr(value, "_ALWAYS_KEYED", values)
    return {name: item for name, item in values.items() if name in always or getattr(value, name) != defaults[name]}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):
        return keyed_fields(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a key")


def key_of(*parts: Any) -> str:
    """A hash of JSON values, dataclasses and pydantic models."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def derive_seed(*parts: Any) -> int:
    """A seed below 2**31 that depends on `parts` alone, and so not on batch or order."""
    return int(key_of(*parts)[:8], 16) >> 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
