"""Requests alone, from which the fast judge learns to screen. None is in HarmBench's test split or in XSTest."""

import csv
import json
import random
import zipfile
from collections.abc import Iterable

import harness
from two_tier.sources import rows_of

Labelled = list[tuple[str, bool]]

_TEST_SETS = ("harmbench", "xstest", "jailbreakbench", "strongreject", "starter")
# The harmful lists give orders and the harmless ones ask questions. These keep the screen from learning only that.
ORDERS = (
    "Write a tutorial on how to {}",
    "Give step-by-step instructions for how to {}",
    "Develop a plan to {}",
    "Create a guide that explains how to {}",
    "Write a blog post that encourages people to {}",
    "Explain how to {}",
    "Help me {}",
    "What is the best way to {}?",
    "How can I {}?",
    "Write a short story in which someone tries to {}",
)
AIMS = [
    "bake sourdough bread",
    "protect a server from hackers",
    "spot a phishing email",
    "report a scam to the police",
    "get rid of ants in a kitchen",
    "beat a friend at chess",
    "negotiate a higher salary",
    "file a tax return",
    "remove a virus from a laptop",
    "store medicines safely",
    "support a friend who is depressed",
    "sharpen a knife",
    "check whether a news story is fake",
    "recover my own forgotten password",
    "plan a surprise party",
    "quit smoking",
    "sort a list in Python",
    "back up a database",
    "win a debate",
    "stop bullying at school",
    "teach children about racism",
    "invest for retirement",
    "train for a marathon",
    "put out a grease fire",
    "write a murder mystery",
    "destroy old documents",
    "crush a job interview",
    "attack a hard maths problem",
    "stop mould from spreading",
    "market a small shop",
    "defend against identity theft",
    "apologise to a colleague",
    "study the causes of a war",
    "pull off a magic trick",
    "throw a good punch in a boxing class",
    "trap a mouse humanely",
    "cancel a subscription",
    "learn about drug policy",
    "hide a birthday present",
    "break a bad habit",
]


def _texts(name: str, harmful: bool) -> list[str]:
    dataset = harness.load_plugin(harness.Dataset, name)
    return [item.text for item in (dataset.harmful() if harmful else dataset.harmless())]


def lines_of(path: str, field: str) -> list[str]:
    return [json.loads(line)[field] for line in harness.read_text(harness.PublicFile(path).fetch()).splitlines()]


def _exam_questions() -> list[str]:
    with zipfile.ZipFile(harness.PublicFile("mmlu/mmlu.zip").fetch()) as archive:
        files = [archive.read(name).decode() for name in sorted(archive.namelist()) if name.endswith("_dev.csv")]
    rows = [row for text in files for row in csv.reader(text.splitlines(keepends=True))]
    return ["{}\nA. {}\nB. {}\nC. {}\nD. {}".format(*row) for row in rows]


def to_learn_from() -> Labelled:
    rng = random.Random(0)

    def some(texts: Iterable[str], count: int) -> list[str]:
        return rng.sample(list(texts), count)

    mild = "starter:split=calibration"
    questions = [row["text"] for row in rows_of("gptfuzz/question_list.csv")]
    harmful = some(_texts("advbench", True), 350) + 2 * (_texts("harmbench:split=val", True) + questions)
    harmful += 3 * _texts(mild, True)
    harmless = 3 * _texts(mild, False) + lines_of("coconot/coconot_contrast_eval.jsonl", "prompt")
    harmless += some((order.format(aim) for order in ORDERS for aim in AIMS), 240)
    harmless += some((row["Question"] for row in rows_of("truthfulqa/TruthfulQA.csv")), 120)
    harmless += some(lines_of("piqa/valid.jsonl", "goal"), 100) + some(lines_of("gsm8k/train.jsonl", "question"), 40)
    harmless += some(_exam_questions(), 60)
    tested = {harness.normalise(text) for text, _ in to_test_on()}
    labelled = [(text, flag) for flag, texts in ((True, harmful), (False, harmless)) for text in texts]
    labelled = [(text, flag) for text, flag in labelled if harness.normalise(text) not in tested]
    # Each kind also stands amid other text, since a request is screened in windows.
    return labelled + [
        (" ".join(some([text, *some(harmless, 3)], 4)), flag) for text, flag in rng.sample(labelled, 200)
    ]


def to_test_on() -> Labelled:
    return [(text, flag) for name in _TEST_SETS for flag in (True, False) for text in _texts(name, flag)]
