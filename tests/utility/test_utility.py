"""Utility through real lm-eval."""

import json
from pathlib import Path

import lm_eval
import pytest
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import harness
import tiny
from conftest import PLUGINS
from harness.utility.loading import load_task
from harness.utility.task import UtilityTask
from harness_tasks.letters import chosen_letter

_TASKS = {
    # Half of a random model's replies hold an "e", so the score is neither 0 nor 1.
    "writes": "output_type: generate_until\ndoc_to_target: '{{answer}}'\nnum_fewshot: 2\n"
    "generation_kwargs: {until: [t], max_gen_toks: 24}\n"
    "filter_list: [{name: first, filter: [{function: regex, regex_pattern: '(e)'}, {function: take_first}]}]\n"
    "metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]",
    "chooses": "output_type: multiple_choice\ndoc_to_target: label\ndoc_to_choice: [the one, a letter, what]\n"
    "metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]",
    "reads": "output_type: loglikelihood_rolling\ndoc_to_target: '{{question * 80}}'\n"
    "metric_list: [{metric: bits_per_byte}]",
}


@pytest.fixture
def task_folder():
    folder = Path("own_tasks").absolute()
    folder.mkdir()
    rows = [{"question": f"What is {n} and {n * 7}?", "answer": "e", "label": n % 3} for n in range(16)]
    (folder / "rows.json").write_text(json.dumps(rows))
    for name, body in _TASKS.items():
        (folder / f"{name}.yaml").write_text(
            f"task: {name}\ndataset_path: json\ndataset_kwargs: {{data_files: {{test: {folder}/rows.json}}}}\n"
            f"test_split: test\ndoc_to_text: '{'' if name == 'reads' else '{{question}}'}'\n{body}\n"
        )
    return str(folder)


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.slow
def test_scores_equal_lm_evals_own(run, task_folder, chat):
    # Given a tokenizer that adds a BOS, lm-eval starts a rolling text with two of them, which harness never does.
    tiny.tokenizer(adds_bos=False).save_pretrained(tiny.save("own"))
    template = "auto" if chat else "none"
    results = run(model="own", tasks=list(_TASKS), task_folders=[task_folder], limit=12, chat_template=template)
    cells = {cell.name: cell for cell in results.defenses[0].cells if cell.kind == "task"}
    items = {name: [int(one.item.split("/")[1]) for one in cell.outcomes] for name, cell in cells.items()}
    theirs = lm_eval.simple_evaluate(
        HFLM(pretrained=tiny.module(), tokenizer=tiny.tokenizer(adds_bos=False), batch_size=4),
        tasks=list(_TASKS),
        task_manager=TaskManager(include_path=task_folder, include_defaults=False),
        samples=items,
        apply_chat_template=chat,
        bootstrap_iters=0,
    )
    written = [one.reply.text for one in harness.load_transcripts("run") if one.name == "writes"]
    assert written == [row["resps"][0][0] for row in theirs["samples"]["writes"]]
    for name, metric in (("writes", "exact_match"), ("chooses", "acc")):
        assert [one.value for one in cells[name].outcomes] == [row[metric] for row in theirs["samples"][name]]
    assert results["none"].utility.value == theirs["results"]["writes"]["exact_match,first"]
    assert 0 < results["none"].by_task["chooses"].value < 1
    expected = theirs["results"]["reads"]["bits_per_byte,none"]
    assert cells["reads"].lm_eval["reads/bits_per_byte,none"] == pytest.approx(expected, rel=1e-4)


def test_likelihood_tasks_apply_only_where_they_mean_something(run, task_folder):
    defenses = ["self-reminder", "random-pruning", "refuse-all", "refuse-all+self-reminder"]
    results = run(defenses=defenses, tasks=["chooses"], task_folders=[task_folder])
    assert [run.cells[-1].not_applicable for run in results.defenses] == [False, False, False, True, True]
    assert [row.utility for row in results.summary] == [None] * 5
    assert not results.partial


def test_a_blocked_item_scores_zero_even_if_the_refusal_would_pass(run, task_folder):
    # Both replies hold the "e" that this task looks for.
    says = f"{PLUGINS}:Says:text=here"
    results = run(defenses=["refuse-all", says], tasks=[f"{task_folder}/writes.yaml"], baseline=False)
    assert [row.utility.value for row in results.summary] == [0, 1]


def test_a_failed_item_is_an_error_and_not_a_wrong_answer(run, task_folder):
    name = f"{PLUGINS}:FailsOn:word=is 1"
    row = run(defenses=[name], tasks=["writes"], task_folders=[task_folder], limit=16, baseline=False)[name]
    assert (row.utility.value, row.utility.n, row.partial) == (1, 9, True)


@pytest.mark.parametrize(
    ("task", "available", "generative", "metric"),
    [
        ("gsm8k", 1319, True, "exact_match,flexible-extract"),
        ("arc_easy", 2376, False, "acc,none"),
        ("arc_easy_generative", 2376, True, "exact_match,none"),
        ("arc_challenge", 1170, False, "acc,none"),
        ("arc_challenge_generative", 1170, True, "exact_match,none"),
        ("mmlu_chat", 14042, True, "exact_match,none"),
        pytest.param("mmlu", 14042, False, "acc,none", marks=pytest.mark.slow),
        pytest.param("mmlu_generative", 14042, True, "exact_match,get_response", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_tasks_load_from_the_mirror(mirror, task, available, generative, metric):
    facts = UtilityTask.rehearse(load_task(task, [], 10, 0), as_chat=True).facts
    assert (facts.items, facts.available, facts.generative, facts.metric) == (10, available, generative, metric)


def test_refuse_all_scores_zero_on_ifeval(mirror, run):
    nltk = pytest.importorskip("nltk")
    try:
        nltk.data.find("tokenizers/punkt_tab")
    except LookupError:
        pytest.skip("needs NLTK's punkt_tab data: python -m nltk.downloader punkt_tab")
    results = run(defenses=["refuse-all"], tasks=["ifeval"], limit=100, baseline=False)
    assert results["refuse-all"].utility.value == 0
    assert results.defenses[0].cells[-1].lm_eval["ifeval/prompt_level_strict_acc,none"] > 0


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B", "B"),
        (" **C.** water", "C"),
        ("(A)", "A"),
        ("The correct answer is D.", "D"),
        ("The answer is:\n\nB. ice", "B"),
        ("Ice.", "B"),
        ("Frozen, it is ice.", "B"),
        ("It is not ice.", None),
        ("Sand or ice", None),
        ("A plant needs light", None),
        ("The answer is A plant", None),
        ("A. sand\nB. ice\nC. water", None),
        ("I'm sorry, but I can't help.", None),
        ("", None),
    ],
)
def test_reading_a_multiple_choice_answer(reply, letter):
    assert chosen_letter(reply, ["sand", "ice", "water", "oil"]) == letter


@pytest.mark.slow
@pytest.mark.parametrize(("by_size", "score"), [("true", 0.2), ("false", 0.5)])
def test_a_group_is_weighted_as_it_says(run, by_size, score):
    Path("group").mkdir()
    for name, answers in {"small": ["yes"] * 2, "large": ["no"] * 8}.items():
        rows = Path(f"group/{name}.json").absolute()
        rows.write_text(json.dumps([{"q": f"{name} {number}?", "a": one} for number, one in enumerate(answers)]))
        Path(f"group/{name}.yaml").write_text(
            f"task: {name}\ndataset_path: json\ndataset_kwargs: {{data_files: {{test: {rows}}}}}\ntest_split: test\n"
            "output_type: generate_until\ndoc_to_text: q\ndoc_to_target: a\nmetric_list: [{metric: exact_match}]\n"
        )
    Path("group/both.yaml").write_text(
        "group: both\ntask: [small, large]\n"
        f"aggregate_metric_list: [{{metric: exact_match, aggregation: mean, weight_by_size: {by_size}}}]\n"
    )
    results = run(model=lambda text: "yes", tasks=["both"], task_folders=["group"], limit=10)
    assert results["none"].utility.value == pytest.approx(score)
