"""Packs plugins and files into plain values, for a machine that shares no file system with this one."""

import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.files.atomic import write_file
from harness.files.python_files import FILE_MODULE_PREFIX, import_file
from harness.plugins.plugin import Plugin
from harness.support.errors import HarnessError
from harness.support.imports import sources_of
from harness.support.keys import key_of
from harness.support.store import user_store


@dataclass(frozen=True)
class PackedFiles:
    """Files by their path below one folder, and which of them (or "." for the folder) was asked for."""

    contents: dict[str, bytes]
    chosen: str

    @classmethod
    def of(cls, chosen: Path, files: list[Path]) -> "PackedFiles":
        root = Path(
            os.path.commonpath([chosen if chosen.is_dir() else chosen.parent, *(file.parent for file in files)])
        )
        return cls({str(file.relative_to(root)): file.read_bytes() for file in files}, str(chosen.relative_to(root)))

    def unpack(self) -> Path:
        folder = user_store().artefacts(key_of({name: content.hex() for name, content in self.contents.items()}))
        for name, content in self.contents.items():
            write_file(folder / name, content)
        return folder / self.chosen


@dataclass(frozen=True)
class _PackedPlugin:
    module: str | PackedFiles
    name: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class _PackedPath:
    files: PackedFiles
    kind: type


def pack(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(pack, value))
    if isinstance(value, Plugin):
        cls = type(value)
        return _PackedPlugin(
            _pack_module(cls), cls.__name__, {key: pack(getattr(value, key)) for key in cls.model_fields}
        )
    is_file = isinstance(value, str | Path) and os.path.isfile(os.path.expanduser(value))
    if is_file or (isinstance(value, Path) and value.expanduser().is_dir()):
        path = Path(value).expanduser().absolute()
        files = [path] if is_file else [file for file in path.rglob("*") if file.is_file()]
        return _PackedPath(PackedFiles.of(path, files), type(value))
    return value


def unpack(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(unpack, value))
    if isinstance(value, _PackedPath):
        return value.kind(value.files.unpack())
    if isinstance(value, _PackedPlugin):
        source = value.module
        module = importlib.import_module(source) if isinstance(source, str) else import_file(source.unpack())
        return getattr(module, value.name)(**{key: unpack(item) for key, item in value.parameters.items()})
    return value


def _pack_module(cls: type[Plugin]) -> str | PackedFiles:
    if cls.__module__ == "__main__" or "<locals>" in cls.__qualname__:
        raise HarnessError(
            f"{cls.__name__} cannot be sent to a cluster. Put it in a file, and name it as file.py:Class."
        )
    if not cls.__module__.startswith(FILE_MODULE_PREFIX):
        return cls.__module__
    file = Path(str(sys.modules[cls.__module__].__file__))
    return PackedFiles.of(file, sorted(sources_of(file).files))
