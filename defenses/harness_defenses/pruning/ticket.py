"""Si, Li, Backes and Zhang, Pruning Unsafe Tickets (ACL 2026).

The paper scores a weight by S = |W| · ‖X‖ over reply tokens, for the model's own unsafe and safe replies, and prunes
the highest S_unsafe / (S_safe + ε), a tenth of one matrix at a time, greedily or by a beam. That is `score=ratio`.

Departures: the other two scores (see `scores` and `fitting`), the guard, and defaults for a small model and a CPU.
docs/pruning.md sets the paper's details beside ours.
"""

from typing import Literal

from pydantic import Field

import harness

DEFAULT_SPARSITY = 0.001


class TicketPruning(harness.Defense):
    """Zero the weights that serve unsafe replies most. Needs no gradients."""

    paper = "Si et al., Pruning Unsafe Tickets (ACL 2026), arXiv:2604.15780"

    sparsity: float = Field(DEFAULT_SPARSITY, ge=0, le=0.1, description="The most of all layer weights to zero.")
    score: Literal["fitted", "signed", "ratio"] = Field("fitted", description="ratio is the paper's.")
    search: Literal["one-shot", "greedy", "beam"] = Field("one-shot", description="The last two rescore as they go.")
    steps: int = Field(4, ge=1, description="Of a search with our scores. ratio takes a tenth of a matrix a step.")
    width: int = Field(5, ge=1, description="Of the beam.")
    candidates: int = Field(5, ge=1, description="For each path of the beam.")
    max_loss_rise: float | None = Field(0.25, ge=0, description="Guard: on harmless replies, in nats per token.")
    max_over_refusal: float | None = Field(
        0.1, ge=0, description="Guard: the rise in the share of harmless requests refused."
    )
    requests: int = Field(40, ge=4, description="How many harmful, and harmless, calibration requests to use.")
    tokens: int = Field(32, ge=1, description="The length of the replies that are profiled.")
    temperature: float = Field(0.0, ge=0, description="Of those replies.")
    samples: int = Field(1, ge=1, description="Replies to each request. Needs a temperature.")
    examples: int = Field(64, ge=4, description="The most replies of each kind, chosen by k-means.")
    elicit: list[harness.Attack] = Field([], description="Attacks that draw out unsafe replies, in place of ours.")
    prefill_refusals: bool = Field(False, description="Put refusals in the mouth of a model that gives too few.")

    def needs(self) -> set[str]:
        return {need for attack in self.elicit for need in attack.needs()}

    def check(self) -> None:
        if self.samples > 1 and not self.temperature:
            raise harness.HarnessError("Greedy replies are all the same. Set temperature=1 along with samples.")

    def weights(self, model: harness.Model, context: harness.Context) -> None:
        from harness_defenses.pruning import masks, matrices, search

        layout = matrices.find_layout(model.module)
        found = context.tensors("search", search.Search(model, layout, context, self).run)
        notes = {name: int(found.pop(name)) for name in sorted(found) if name.startswith("note/")}
        context.export("mask", masks.apply(layout, found))
        context.note("requested_sparsity", self.sparsity)
        for name, value in notes.items():
            context.note(name.removeprefix("note/"), value)
