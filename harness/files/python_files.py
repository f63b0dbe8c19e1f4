"""Imports a user's Python file by its path."""

import sys
import types
from pathlib import Path

from harness.files.text import read_bytes
from harness.support.errors import HarnessError
from harness.support.faults import FAULTS, describe
from harness.support.keys import key_of

FILE_MODULE_PREFIX = "harness_plugin_"


def import_file(path: Path) -> types.ModuleType:
    source = read_bytes(path)
    location = path.expanduser().resolve()
    # Compiled here and named by content: a stale module or .pyc would run old code under the new source's key.
    name = FILE_MODULE_PREFIX + key_of(str(location), source.hex())
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(location)
        if str(location.parent) not in sys.path:
            sys.path.append(str(location.parent))
        try:
            exec(compile(source, location, "exec"), vars(module))
        except FAULTS as error:
            del sys.modules[name]
            raise HarnessError(f"{path} does not import: {describe(error)}") from error
    return sys.modules[name]
