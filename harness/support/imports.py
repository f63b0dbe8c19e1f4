"""Follows a file's imports, without running them, to the files and libraries that it rests on."""

import ast
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distributions, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

# The parts of the core that a built-in judge is made of. The rest has its own place in each cache key.
_FOLLOWED_IN_THE_CORE = ("harness.judges.", "harness.models.", "harness.backends.")


@dataclass(frozen=True)
class Sources:
    files: frozenset[Path]
    libraries: dict[str, str]
    """The version of each installed package that the files import."""


def sources_of(file: Path, nearby_only: bool = False) -> Sources:
    """`file`, and the user's modules that it imports. With `nearby_only`, those of its own package or folder."""
    files, libraries, waiting = set(), set(), [file]
    while waiting:
        if (current := waiting.pop()) in files:
            continue
        files.add(current)
        root, package = _root_and_package(current)
        for level, name in _imports(current.read_bytes()):
            top = name.partition(".")[0]
            if level:
                waiting += _module_files(current.parents[level - 1], name)
            elif top == "harness":
                is_followed = package == "harness" and f"{name}.".startswith(_FOLLOWED_IN_THE_CORE)
                waiting += _module_files(root, name) if is_followed else []
            elif package in ("", top) and (nearby := list(_module_files(root, name))):
                waiting += nearby
            elif not nearby_only:
                for folder in _folders_with(top):
                    if _is_installed(folder, top):
                        libraries.add(top)
                    else:
                        waiting += _module_files(folder, name)
    return Sources(frozenset(files), {name: _library_version(name) for name in sorted(libraries)})


def is_installed_file(file: Path) -> bool:
    """Whether the module in `file` belongs to an installed library."""
    root, package = _root_and_package(file.absolute())  # A relative path never climbs above ".".
    return _is_installed(root, package or file.stem)


def _root_and_package(file: Path) -> tuple[Path, str]:
    """The folder that `file` is imported from, and its top-level package, if it lies in one."""
    root, package = file.parent, ""
    while (root / "__init__.py").is_file():
        root, package = root.parent, root.name
    return root, package


@functools.cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, with the number of dots before it."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)]
            found += [(node.level, name) for name in names if name]
    return found


def _module_files(root: Path, name: str) -> Iterator[Path]:
    path = root.joinpath(*name.split("."))
    return (file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file())


def _folders_with(top: str) -> list[Path]:
    """Where Python would find a top-level module, unless it is in the standard library."""
    try:
        spec = None if top in sys.stdlib_module_names else find_spec(top)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).absolute().parent for place in places if place]


@functools.cache
def _is_installed(folder: Path, top: str) -> bool:
    """Whether it is a library, and not the user's own code. `pip install --target` puts libraries in any folder."""
    if {"site-packages", "dist-packages"} & set(folder.parts):
        return True
    records = (one.read_text("RECORD") or "" for one in distributions(path=[str(folder)]))
    return any(line.startswith((f"{top}/", f"{top}.py,")) for record in records for line in record.splitlines())


@functools.cache
def _library_version(top: str) -> str:
    try:
        return version(top)
    except PackageNotFoundError:  # As with PIL and sklearn, whose packages have other names.
        return " ".join(sorted(map(version, packages_distributions().get(top, []))))
