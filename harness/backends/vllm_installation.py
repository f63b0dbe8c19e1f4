"""Finds the Python that has vLLM, and vLLM's version there."""

import functools
import os
import subprocess
import sys

from harness.support.errors import HarnessError


def vllm_python() -> str:
    return os.environ.get("HARNESS_VLLM_PYTHON") or sys.executable


@functools.cache
def _version(python: str) -> str:
    code = "import importlib.metadata as m; print(m.version(m.packages_distributions()['vllm'][0]))"
    try:
        return subprocess.run([python, "-c", code], check=True, capture_output=True, text=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        raise HarnessError(
            f"{python} has no vLLM. Install it (pip install vllm), or set HARNESS_VLLM_PYTHON to a Python that has it."
        ) from None


def vllm_version() -> str:
    return _version(vllm_python())
