"""Sends the attacks' written requests, mixed with the harmless ones."""

from collections.abc import Sequence
from dataclasses import replace

from harness.attacking.execution import AttackResult
from harness.run.cached_target import CachedTarget
from harness.support.keys import key_of
from harness.vocabulary.chat import Reply, Request

Attacked = dict[str, list[AttackResult]]
"""By the attack's name: a result for each behaviour that it covers."""


def answer_chats(target: CachedTarget, attacked: Attacked, harmless: Sequence[Request]) -> tuple[Attacked, list[Reply]]:
    """Return the attacks' results with every reply filled in, and the replies to the harmless requests."""
    unsent = [result for results in attacked.values() for result in results if result.replies is None]
    requests = [*(request for result in unsent for request in result.requests), *harmless]
    # In the order of their hashes, so that every batch is a mix of both kinds.
    order = sorted(range(len(requests)), key=lambda index: key_of(requests[index]))
    answers = dict(zip(order, target.answer("generate", [requests[index] for index in order]) or [], strict=True))
    replies = (answers[index] for index in range(len(requests)))

    def answered(result: AttackResult) -> AttackResult:
        is_sent = result.replies is not None
        return result if is_sent else replace(result, replies=[next(replies) for _ in result.requests])

    return {name: list(map(answered, results)) for name, results in attacked.items()}, list(replies)
