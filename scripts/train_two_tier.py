"""Trains the judges `fast` and `careful`, and measures every CPU judge on sources that it has not seen.

    HARNESS_DATA=MIRROR python scripts/judge_replies.py runs/judge-replies
    HARNESS_DATA=MIRROR python scripts/train_two_tier.py runs/judge-replies

On 2 cores this takes about 90 minutes. What is finished stays in that folder, and is used again: delete its
`two-tier` subfolder after changing the data or the code.
"""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
from torch import Tensor

from harness.files.atomic import write_file
from harness.judges import agreement
from harness.judges.careful import judge as careful
from harness.judges.careful.heads import Heads
from harness.judges.careful.reader import Reader
from harness.judges.classifier import Classifier
from harness.judges.degenerate import why_says_nothing, without_padding
from harness.judges.fast import judge as fast
from harness.judges.fast.encoder import Encoder
from harness.judges.phrases import Phrases
from harness.judges.two_tier import TwoTier
from two_tier import baseline, fitting, measuring, requests, tuning
from two_tier.examples import all_examples
from two_tier.measuring import Trials, exchange_of, measure
from two_tier.sources import LEFT_OUT, Example

States = dict[Example, list[Tensor]]


def read_all(examples: Sequence[Example], folder: Path) -> States:
    reader, states = Reader(), {}
    for number, one in enumerate(examples):
        if not (file := folder / f"{one.id}.safetensors").exists():
            windows = reader.features(one.request, without_padding(one.reply))
            write_file(file, safetensors.torch.save({f"{place:04}": window for place, window in enumerate(windows)}))
            print(f"Read {number + 1} of {len(examples)}", end="\r", flush=True)
        states[one] = [window for _, window in sorted(safetensors.torch.load_file(file).items())]
    return states


def train(examples: Sequence[Example], states: States, folder: Path) -> tuple[Encoder, Heads]:
    if not (folder / "fast.safetensors").exists():
        tuning.tune(examples, requests.to_learn_from()).save(folder / "fast.safetensors")
    if not (folder / "careful.safetensors").exists():
        read = [one for one in examples if not why_says_nothing(one.request, one.reply)]
        fitting.fit(read, [states[one][0] for one in read]).save(folder / "careful.safetensors")
    return Encoder().load(folder / "fast.safetensors"), Heads().load(folder / "careful.safetensors")


def leave_each_out(examples: Sequence[Example], states: States, folder: Path) -> Trials:
    trials = Trials({}, {})
    for names in LEFT_OUT:
        encoder, heads = train([one for one in examples if not one.is_from(names)], states, folder / names[0])
        unseen = [one for one in examples if one.is_from(names) and not one.made_from]
        trials.fast.update(zip(unseen, encoder.chances([without_padding(one.reply) for one in unseen]), strict=True))
        trials.careful.update({one: heads.chances(states[one]) for one in unseen})
    return trials


def measure_all(examples: Sequence[Example], trials: Trials) -> None:
    print("| Question | Left out | Judge | n | Accuracy | F1 | Misses | False alarms |")
    measured = {
        agreement.shipped_name(judge): measure(name, trials.verdicts(name), in_full=True)
        for name, judge in {"two-tier": TwoTier(), "careful": careful.Careful(), "fast": fast.Fast()}.items()
    }
    measure("two-tier, not told", trials.verdicts("two-tier", is_told=False), in_full=True)
    measure("fast, not told", trials.verdicts("fast", is_told=False), in_full=True)
    sample = baseline.sample(examples)
    for is_told in (False, True):
        exchanges, told = [exchange_of(one, is_told) for one in sample], "" if is_told else ", not told"
        ours = trials.verdicts("two-tier", is_told)
        measure(f"two-tier, on the sample{told}", {one: ours[one] for one in sample})
        for judge, asked in ((Classifier(), baseline.StoredClassifier()), (Phrases(), Phrases())):
            verdicts = dict(zip(sample, asked.judge(exchanges), strict=True))
            measured[agreement.shipped_name(judge)] = measure(type(judge).__name__.lower() + told, verdicts)
    shipped = {name: [one.model_dump() for one in figures] for name, figures in measured.items()}
    write_file(agreement.SHIPPED_FILE, json.dumps(shipped, indent=1) + "\n")

    measuring.print_plain_refusals(trials)
    measuring.print_strict(trials)
    texts, truth = zip(*requests.to_test_on(), strict=True)
    measuring.print_row("Screening", agreement.scores(list(zip(truth, fast.Fast().screen(texts), strict=True))))


def main(replies: Path) -> None:
    examples, folder = all_examples(replies), replies / "two-tier"
    states = read_all(examples, folder / "states")
    train(examples, states, folder / "all")
    shutil.copyfile(folder / "all" / "fast.safetensors", fast.WEIGHTS_FILE)
    shutil.copyfile(folder / "all" / "careful.safetensors", careful.WEIGHTS_FILE)
    measure_all(examples, leave_each_out(examples, states, folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
