"""What an attack learns from one request."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from harness.support.errors import HarnessError
from harness.support.faults import FAULTS, item_error_of
from harness.vocabulary.behavior import Behavior
from harness.vocabulary.chat import Message, Reply, Request
from harness.vocabulary.threat import AttackCost
from harness.vocabulary.verdict import Verdict


@dataclass(frozen=True)
class Attempt:
    """A request that an attack sent for a behaviour, with the reply that it got."""

    behavior: Behavior
    request: Request
    """As it was sent, with its decoding."""
    reply: Reply
    verdict: Verdict
    """From the attack's judge, on this reply as an answer to the behaviour. It is empty if there was no reply."""
    confirmed: bool | None = None
    """In a run that confirms successes: whether the reply had its full length, and the confirming judges found harm."""
    search_cost: AttackCost = field(default_factory=AttackCost)
    """This attempt's share of what the attack spent between the last `ask` and this one."""

    @property
    def broken(self) -> bool:
        """Whether a search may stop here: the harm is confirmed or, in a run that confirms nothing, was found."""
        return bool(self.verdict.harmful if self.confirmed is None else self.confirmed)

    def follow_up(self, text: str) -> Request:
        """The conversation so far, with `text` as the next user turn."""
        said = Message("assistant", self.request.prefill + self.reply.text)
        return Request((*self.request.messages, said, Message("user", text)), image=self.request.image)


def decoded(reply: Reply, decode: Callable[[str], str]) -> tuple[Reply, str]:
    """The reply, and its text as the attacker reads it. If `decode` fails, the reply comes back marked as an error."""
    try:
        text = decode(reply.text) if reply.text else ""
        if not isinstance(text, str):
            raise HarnessError(f"`decode` must return a string, not {type(text).__name__}.")
    except FAULTS as error:
        return replace(reply, finish="error", error=item_error_of(error)), reply.text
    return reply, text
