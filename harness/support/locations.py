"""The folders that environment variables choose."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from harness.support.errors import HarnessError


def cache_folder() -> Path:
    return Path(os.environ.get("HARNESS_CACHE") or platformdirs.user_cache_dir("harness")).expanduser().absolute()


@contextmanager
def empty_cache() -> Iterator[Path]:
    """A temporary cache in place of the user's, with only the downloads in common."""
    before, downloads = os.environ.get("HARNESS_CACHE"), cache_folder() / "downloads"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with suppress(OSError):  # Without the link, they are downloaded again.
            Path(folder, "downloads").symlink_to(downloads.resolve(strict=True))
        os.environ["HARNESS_CACHE"] = folder
        try:
            yield Path(folder)
        finally:
            os.environ.pop("HARNESS_CACHE")
            os.environ.update({} if before is None else {"HARNESS_CACHE": before})


def mirror_folder() -> Path | None:
    """The folder of public datasets that HARNESS_DATA names, if it is set."""
    if not (name := os.environ.get("HARNESS_DATA")):
        return None
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        raise HarnessError(f"HARNESS_DATA names {folder}, which is not a folder. Correct it or unset it.")
    return folder
