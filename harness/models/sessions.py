"""Decides when the stored replies of a server or a function may be reused. Either can change without notice.

With `--revision`, the user's label is trusted. Without it, replies serve only to finish the run that asked for them,
and only after a check that the code is the same and that a sample of them comes out the same again.
"""

import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.backends.source import ModelSource
from harness.models.runtime import Runtime
from harness.support.code_digests import code_digest
from harness.support.imports import sources_of
from harness.support.keys import key_of
from harness.support.store import user_store
from harness.vocabulary.chat import Reply, Request

_SAMPLE = 12


@dataclass
class _Stored:
    label: str
    code: str
    replies: int = 0
    sample: list[tuple[Request, Reply]] = field(default_factory=list)


class Session:
    """The replies that a server or a function gave for one run folder."""

    def __init__(self, source: ModelSource, folder: Path, may_ask: bool = True) -> None:
        """Without `may_ask`, nothing is sent to check earlier replies."""
        self._source, self._key = source, key_of("session", source.key, str(folder.resolve()))
        self.notices: list[str] = []
        """What a reader of the results must be told."""
        code = _code_of(source)
        if label := source.spec.revision:
            if user_store().remember(key_of("labelled", source.key), str, lambda: code) != code:
                self.notices.append(
                    f"The code of {source.spec.model} has changed since replies were stored under the revision "
                    f"'{label}'. Those replies were reused; give the new code a new --revision."
                )
            self.runtime = Runtime(source)
            return
        self._stored = self._reusable(code, may_ask) or _Stored(f"unpinned-{secrets.token_hex(4)}", code)
        labelled = replace(source, checkpoint=replace(source.checkpoint, revision=self._stored.label))
        self.runtime = Runtime(labelled, self._record)

    def end(self) -> None:
        """The run is whole, so no later one may reuse its replies."""
        user_store().forget(self._key)

    def _record(self, request: Request, reply: Reply) -> None:
        self._stored.replies += 1
        # The lowest hashes are a fair sample of all the replies, whatever order they came in.
        self._stored.sample = sorted([*self._stored.sample, (request, reply)], key=lambda pair: key_of(pair[0]))[
            :_SAMPLE
        ]
        user_store().put(self._key, _Stored, self._stored)

    def _reusable(self, code: str, may_ask: bool) -> _Stored | None:
        stored, name = user_store().get(self._key, _Stored), self._source.spec.model
        if stored is None:
            return None
        earlier = f"{stored.replies} replies of {name} from an earlier, unfinished run"
        if stored.code != code:
            self.notices.append(f"{earlier} were dropped, because its code has changed.")
            return None
        if not may_ask:
            return stored
        requests = [request for request, _ in stored.sample]
        now = self._ask(requests)
        moved = [request for request, reply in stored.sample if request in now and now[request] != _content(reply)]
        again = self._ask(moved)
        if moved and all(again.get(request) == now[request] for request in moved):
            self.notices.append(f"{earlier} were dropped, because it now answers differently.")
            return None
        if moved or not now:
            check = "Its replies vary or failed when asked again, so a change in it could not be ruled out"
        else:
            check = f"{len(now)} of them were asked again, and came out the same"
        self.notices.append(f"{earlier} were reused. {check}. To reuse none, choose another --out.")
        return stored

    def _ask(self, requests: list[Request]) -> dict[Request, tuple[str, str]]:
        """Past the cache. A request that fails is left out."""
        runtime = Runtime(self._source)
        try:
            replies = runtime.backend().generate(requests)
            return {requests[index]: _content(reply) for index, reply in replies if not reply.error}
        finally:
            runtime.close()


def _content(reply: Reply) -> tuple[str, str]:
    return reply.text, reply.finish


def _code_of(source: ModelSource) -> str:
    """A hash of a function's file, the user's modules that it imports, and the versions of its libraries."""
    if not source.function_file:
        return ""
    sources = sources_of(Path(source.function_file))
    return key_of(code_digest(sources.files), sources.libraries)
