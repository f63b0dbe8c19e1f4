"""Which copy of harness made a result. This is shown, and decides nothing."""

import contextlib
import functools
import json
import subprocess
from importlib.metadata import distribution

from harness.support.code_digests import CORE_FOLDER
from harness.support.keys import file_digest, key_of


@functools.cache
def provenance() -> dict[str, str]:
    """A hash of the core's source, and its commit if that is known."""
    found = {"source": key_of(sorted(map(file_digest, CORE_FOLDER.rglob("*.py"))))[:12]}
    return found | ({"commit": commit} if (commit := _commit()) else {})


def _commit() -> str:
    if (CORE_FOLDER.parent / ".git").exists():
        with contextlib.suppress(OSError):
            command = ["git", "-C", str(CORE_FOLDER), "rev-parse", "--verify", "--quiet", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    installed_from = json.loads(distribution("defense-harness").read_text("direct_url.json") or "{}")
    return str(installed_from.get("vcs_info", {}).get("commit_id", ""))
