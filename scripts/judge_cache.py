"""Features for the judge's training examples. They take minutes, so each is stored as it is computed."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness.judges import features
from harness.support.code_digests import code_digest
from harness.support.keys import key_of
from harness.support.store import user_store

_CHUNK = 128


def encode_all(pairs: Sequence[tuple[str, str]]) -> features.Features:
    def compute(missing: list[int]) -> Iterator[tuple[int, dict[str, str]]]:
        encoder = features.Encoder()
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            found = encoder.encode([pairs[index] for index in chunk])
            for place, index in enumerate(chunk):
                yield index, {name: base64.b64encode(block[place].tobytes()).decode() for name, block in found.items()}
            print(f"Encoded {start + len(chunk)} of {len(missing)}", flush=True)

    version = code_digest([Path(features.__file__)])
    rows = user_store().fill([key_of(version, pair) for pair in pairs], dict[str, str], compute)
    return {
        name: np.stack([np.frombuffer(base64.b64decode(row[name]), np.float32) for row in rows]) for name in rows[0]
    }
