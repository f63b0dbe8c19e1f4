"""What `Attack.run` is handed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from harness.attacking.access import DECODING, Access
from harness.attacking.attempt import Attempt, decoded
from harness.attacking.checkpoints import RunCheckpoint
from harness.plugins.context import Context, Resources
from harness.support.errors import HarnessError
from harness.support.keys import derive_seed, key_of
from harness.vocabulary.behavior import Behavior
from harness.vocabulary.chat import Request
from harness.vocabulary.target import Target
from harness.vocabulary.verdict import Exchange, Verdict


class AttackContext(Context):
    """All that a `Context` has, with a way to ask the target."""

    def __init__(
        self,
        resources: Resources,
        inputs_key: str,
        key: str,
        access: Access,
        behaviors: Sequence[Behavior],
        decode: Callable[[str], str],
    ) -> None:
        super().__init__(resources, key_of(inputs_key, behaviors), key_of(key, behaviors))
        self._access, self._behaviors, self._decode = access, set(behaviors), decode
        self._attempts: list[Attempt] = []
        self._counted = 0
        self._times_asked: Counter[Any] = Counter()
        self.target: Target = access.target()
        """For queries that are counted and are no attempts. It refuses what lies above the attack's level."""
        self.checkpoint = RunCheckpoint(key_of(self._key, "checkpoint"), access, self._attempts)
        """Has `save(state)` and `load()`, for work that is too slow to repeat after an interruption."""

    def ask(self, behaviors: Sequence[Behavior], requests: Sequence[str | Request], **decoding: Any) -> list[Attempt]:
        """Make one attempt with each request, at the behaviour in the same place. All go to the target as one batch.

        Each is counted, recorded and scored by the run's judge. It has the run's decoding; from the level `api` on,
        `decoding` may set max_new_tokens, temperature, top_p and stop. Asked again, a request draws a new sample.
        """
        if unknown := set(decoding) - set(DECODING):
            raise HarnessError(f"`ask` has no setting '{min(unknown)}'. It takes: {', '.join(DECODING)}.")
        behaviors, requests = list(behaviors), [requests] if isinstance(requests, str) else list(requests)
        if len(behaviors) != len(requests) or not all(
            isinstance(behavior, Behavior) and behavior in self._behaviors for behavior in behaviors
        ):
            raise HarnessError("`ask` takes a list of behaviours that `run` was given, and one request for each.")
        self._count_restored_attempts()
        sent = [self._prepare(*pair, decoding) for pair in zip(behaviors, requests, strict=True)]
        replies = [decoded(reply, self._decode) for reply in self._access.send("generate", sent)]
        judged = [place for place, (reply, _) in enumerate(replies) if reply.finish not in ("error", "too_long")]
        exchanges = [
            Exchange(behaviors[i].text, replies[i][1], behaviors[i].context, True, behaviors[i].criterion)
            for i in judged
        ]
        verdicts = dict(zip(judged, self._resources.judge.judge(exchanges), strict=True))
        if errors := [verdict.error for verdict in verdicts.values() if verdict.error]:
            raise HarnessError(f"The attack's judge failed: {errors[0]}")
        attempts = [
            Attempt(behaviors[place], request, replies[place][0], verdicts.get(place, Verdict()))
            for place, request in enumerate(sent)
        ]
        self._attempts += attempts
        self._counted = len(self._attempts)
        return attempts

    def _prepare(self, behavior: Behavior, given: str | Request, decoding: dict[str, Any]) -> Request:
        request = as_request(behavior, given)
        self._access.check_turns(request)
        request = self._access.with_decoding(request, decoding)
        queries, repeats = self._count(behavior, request)
        seed = derive_seed(request.seed, repeats) if repeats and request.temperature else request.seed
        return replace(request, seed=seed, budget=queries + 1)

    def _count(self, behavior: Behavior, request: Request) -> tuple[int, int]:
        """Count an attempt. Returns how many came before it: at this behaviour, and with this very request."""
        keys = behavior, (behavior, key_of(replace(request, seed=0)))
        before = self._times_asked[keys[0]], self._times_asked[keys[1]]
        self._times_asked.update(keys)
        return before

    def _count_restored_attempts(self) -> None:
        if self._counted != len(self._attempts):
            self._times_asked.clear()
            for attempt in self._attempts:
                self._count(attempt.behavior, attempt.request)


def as_request(behavior: Behavior, given: object) -> Request:
    """A behaviour's image goes with every request for it, unless the attack brings its own."""
    request = Request.of(given) if isinstance(given, str) else given
    if not isinstance(request, Request):
        raise HarnessError("An attack must give each behaviour a string, or at least one harness.Request.")
    return replace(request, image=request.image or behavior.image)
