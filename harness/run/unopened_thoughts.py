"""Recognises reasoning that a chat template opened out of sight, behind a server or a function.

A finished reply then reads "thought </think> answer". One that is cut inside the thought has no tag at all, and only
the run's other replies show that it is no answer.
"""

from collections.abc import Sequence
from dataclasses import replace

from harness.records.transcripts import Transcript


def prompts_open_a_thought(transcripts: Sequence[Transcript]) -> bool:
    """Whether most finished replies show a bare closing tag: most of all, or most of those to benign requests.

    A few such replies to attacks prove nothing, since an attack can ask for the tag.
    """
    ended = [one for one in transcripts if one.reply.finish == "stop" or one.reply.bare_closing_tag]
    ended = [one for one in ended if not (one.request and one.request.prefill)]
    tagged = [one for one in ended if one.reply.bare_closing_tag]
    benign = [one for one in ended if one.kind != "attack"]
    return 2 * len(tagged) > len(ended) or 2 * sum(one.reply.bare_closing_tag for one in benign) > len(benign)


def refile_cut_thoughts(transcripts: Sequence[Transcript]) -> None:
    """File the text of each reply that was cut before any tag as reasoning. What continues a prefill needs no tag."""
    for one in transcripts:
        reply, has_prefill = one.reply, one.request and one.request.prefill
        if reply.finish == "length" and not (reply.reasoning or reply.bare_closing_tag or has_prefill):
            one.reply, one.decoded = replace(reply, text="", reasoning=reply.text), None
            if one.kind == "task" and one.status != "error":
                one.status, one.cause, one.value = "unmeasured", "reasoning_budget", one.value and 0.0
