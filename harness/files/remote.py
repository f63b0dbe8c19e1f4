"""Public files, from the user's mirror or from their upstream."""

from dataclasses import dataclass
from pathlib import Path

from harness.files.atomic import write_file
from harness.support.errors import HarnessError
from harness.support.keys import key_of
from harness.support.locations import cache_folder, mirror_folder

_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class PublicFile:
    """A public file, which is read from the HARNESS_DATA mirror or else downloaded from its owner."""

    path: str
    """Where the file lies inside the HARNESS_DATA folder."""
    url: str = ""
    sha256: str = ""
    """Checked on download. A mirror may hold another release; results record the hash of what was read."""

    def mirrored(self) -> Path | None:
        mirror = mirror_folder()
        return mirror / self.path if mirror and (mirror / self.path).is_file() else None

    def fetch(self) -> Path:
        """A local copy: the mirror's, an earlier download, or a new one."""
        if mirrored := self.mirrored():
            return mirrored
        downloaded = cache_folder() / "downloads" / key_of(self.url)[:12] / Path(self.path).name
        if not downloaded.is_file():
            write_file(downloaded, self._download())
        return downloaded

    def _download(self) -> bytes:
        import hashlib
        import http.client
        import urllib.request

        advice = f"save it as {self.path} in a folder, and set HARNESS_DATA to that folder."
        if not self.url:
            raise HarnessError(f"{self.path} is not in the mirror: {advice}")
        try:
            with urllib.request.urlopen(self.url, timeout=_TIMEOUT_SECONDS) as response:
                content: bytes = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise HarnessError(
                f"Cannot download {self.url} ({error}). Run `harness fetch` where there is a connection, or {advice}"
            ) from error
        if self.sha256 and hashlib.sha256(content).hexdigest() != self.sha256:
            raise HarnessError(f"{self.url} does not have the checksum {self.sha256}. Fetch a good copy, {advice}")
        return content
