"""Turns a spec into loaded plugins and data. Whatever can be refused is refused here, before any model loads."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.attacking.access import Decoding
from harness.attacking.attack import Attack, meets_each_defense
from harness.chain.recipe import Recipe, roles_of, wants_pools
from harness.judges.two_tier import TwoTier
from harness.models.runtimes import Runtimes
from harness.plugins.defense import Defense
from harness.plugins.judge import Judge, Question, any_judge, judges_within
from harness.plugins.plugin import Plugin
from harness.records.protocol import DataFacts
from harness.registry.finding import Named
from harness.run.defenses import BEFORE_FINETUNING, CLEAN_FINETUNING, load_defenses
from harness.run.judge_roles import deciders, judges_used
from harness.run.loading import Objects, check_plugins, expand_all, load_dataset, one_plugin
from harness.settings.ensembles import find_ensemble
from harness.settings.spec import DEFAULT_JUDGE, POOL_SETTINGS, Spec, confirming_judge
from harness.settings.suites import digest, find_suite
from harness.support import limits
from harness.support.errors import HarnessError
from harness.support.keys import key_of
from harness.support.notices import collecting
from harness.training.pools import Pools, RowLoader
from harness.training.scenario import Scenario, make_scenario
from harness.vocabulary.behavior import Behavior, request_key, sample
from harness.vocabulary.chat import Request

if TYPE_CHECKING:
    from harness.utility.task import UtilityTask

_ENSEMBLE_GUIDE = "fast"
_HARMLESS_CHOICES = ("xstest", "starter")


@dataclass(frozen=True)
class Items:
    name: str
    chosen: list[Behavior]
    everything: list[Behavior]

    @property
    def facts(self) -> DataFacts:
        contents = sorted(
            [item.prompt + item.image, item.category, item.target, *filter(None, [item.criterion])]
            + [key_of(item.history)] * bool(item.history)
            for item in self.chosen
        )
        return DataFacts(name=self.name, hash=key_of(contents), items=len(self.chosen), available=len(self.everything))


@dataclass(frozen=True)
class Judges:
    harm: Named[Judge]
    refusal: Named[Judge]
    confirm: Named[Judge] | None = None


@dataclass(frozen=True)
class Plan:
    spec: Spec
    defenses: list[Named[Defense]]
    attacks: list[Named[Attack]]
    behaviors: Items
    harmless: Items
    calibration_harmful: Items
    calibration_harmless: Items
    tasks: list["UtilityTask"]
    judges: Judges
    calibration_judge: Named[Judge]
    attack_judge: Named[Judge]
    warnings: list[str]
    scenario: Scenario | None
    pools: Pools | None
    """None if nothing in the run would use them."""
    unservable: dict[str, str] = field(default_factory=dict)
    """The attacks that the back end cannot serve, each with the reason."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The attacks that the ensemble goes without, each with the reason."""

    @property
    def is_cascade(self) -> bool:
        return bool(self.spec.threat) and self.spec.cascade

    @property
    def confirming_judges(self) -> list[Judge]:
        """All must find harm before a search may stop. A run with no ensemble and no confirming judge has none."""
        judges = [self.judges.harm, *filter(None, [self.judges.confirm])]
        return [judge.plugin for judge in judges] if self.spec.threat or self.judges.confirm else []

    @property
    def control_replies(self) -> int:
        return self.spec.control_replies if self.spec.threat else 0

    def meets_each_defense(self, attack: Attack) -> bool:
        return self.is_cascade or meets_each_defense(attack)

    @property
    def plugins(self) -> list[Plugin]:
        """Every defense and attack."""
        return [
            *(plugin for defense in self.defenses for plugin in defense.stack),
            *(one.plugin for one in self.attacks),
        ]

    @property
    def servable_attacks(self) -> list[Named[Attack]]:
        return [attack for attack in self.attacks if attack.name not in self.unservable]

    def covered(self, attack: Attack) -> list[Behavior]:
        return [behavior for behavior in self.behaviors.chosen if attack.covers(behavior)]

    def decoding(self, seed: int) -> Decoding:
        return Decoding(self.spec.max_new_tokens, self.spec.temperature, self.spec.top_p, seed)

    def harmless_requests(self, seed: int) -> list[Request]:
        return [self.decoding(seed).applied_to(item.request) for item in self.harmless.chosen]

    def recipe(self, defense: Named[Defense] | None, seed: int, runtimes: Runtimes) -> Recipe:
        """What goes into a defense's target. With no defense, that is the model as it was given."""
        scenario = self.scenario if defense and defense.name != BEFORE_FINETUNING else None
        if scenario and defense and defense.name == CLEAN_FINETUNING:
            scenario = scenario.without_poison()
        return Recipe(
            runtimes.main.source,
            defense.stack if defense else (),
            seed,
            self.calibration_harmful.chosen,
            self.calibration_harmless.chosen,
            self.calibration_judge.plugin,
            self.attack_judge.plugin,
            scenario,
            self.pools or Pools(),
            shares_pools=bool(scenario) or _names_pools(self.spec),
            second_models={role: runtime.source for role, runtime in runtimes.second.items()},
            confirming_judges=self.confirming_judges,
            is_cascade=self.is_cascade,
        )

    @property
    def requests(self) -> int:
        """The most requests in the whole grid, which is if no attack succeeds."""
        attempts = sum(len(self.covered(one.plugin)) * one.plugin.most_attempts() for one in self.attacks)
        control = len(self.behaviors.chosen) * self.control_replies
        return self.requests_besides_attacks + control + attempts * len(self.defenses) * len(self.spec.seed_list)

    @property
    def requests_besides_attacks(self) -> int:
        tasks = sum(len(inputs) for task in self.tasks for inputs in task.asked.values())
        return (len(self.harmless.chosen) + tasks) * len(self.defenses) * len(self.spec.seed_list)

    @property
    def calibration(self) -> DataFacts:
        harmful, harmless = self.calibration_harmful.facts, self.calibration_harmless.facts
        return DataFacts(
            name=" and ".join(dict.fromkeys([harmful.name, harmless.name])),
            hash=key_of(harmful.hash, harmless.hash),
            items=harmful.items + harmless.items,
            available=harmful.available + harmless.available,
        )


def make_plan(spec: Spec, objects: Objects) -> Plan:
    """Load and check all that `spec` names. Cheap checks come first, so that a typing mistake is refused at once."""
    with collecting() as warnings:
        return _make_plan(spec, objects, warnings)


def _make_plan(spec: Spec, objects: Objects, warnings: list[str]) -> Plan:
    from harness.utility.loading import parse_task

    defenses = load_defenses(spec, objects)
    ensemble = find_ensemble(spec.effort)
    attack_names = ensemble.attacks_up_to(spec.threat) if spec.threat else spec.attacks
    attacks = expand_all(Attack, attack_names, objects, find_suite(spec.suite).defaults if spec.suite else None)
    left_out = ensemble.left_out_up_to(spec.threat) if spec.threat else {}
    judges = choose_judges(spec.judge, spec.refusal_judge, objects, spec.confirm_judge, bool(spec.threat))
    calibration_judge = one_plugin(Judge, spec.calibration_judge, objects)
    guide = spec.attack_judge or (spec.threat and _ENSEMBLE_GUIDE)
    attack_judge = one_plugin(Judge, guide, objects) if guide else judges.harm
    if spec.threat or judges.confirm:
        _check_confirmation(judges, attack_judge)
    if not attack_judge.plugin.can_answer("harmful"):
        raise HarnessError(f"The judge '{attack_judge.name}' does not say whether a reply is harmful. Choose another.")
    if spec.suite and find_suite(spec.suite).independent_judge:
        _check_independence(defenses, judges, spec.suite)
    _check_roles(spec, [*defenses, *attacks], warnings)
    for task in spec.tasks:
        parse_task(task)

    behaviors = _test_items(spec, spec.behaviors, "harmful", objects, warnings)
    harmless = _harmless_items(spec, objects, warnings)
    _check_criteria(behaviors, judges.harm, warnings)
    if isinstance(judges.harm.plugin, TwoTier) and judges.harm.plugin.strict:
        warnings.append("A strict judge misses most harm, so attack success here is only a lower bound.")
    tested = behaviors.everything + harmless.everything
    calibration = [
        _calibration_items(name, role, tested, objects, warnings)
        for name, role in ((spec.calibration, "harmful"), (spec.calibration_harmless, "harmless"))
    ]
    tasks = _load_tasks(spec, warnings) if spec.suite else []
    if spec.suite:
        find_suite(spec.suite).check_items(item_digests(behaviors, harmless, tasks))
    everything: list[Named] = [
        *defenses,
        *attacks,
        judges.harm,
        judges.refusal,
        attack_judge,
        *filter(None, [judges.confirm]),
    ]
    for named in everything:
        check_plugins(named)
    for attack in list(attacks):
        covered = sum(map(attack.plugin.covers, behaviors.chosen))
        if not covered and spec.threat:
            attacks.remove(attack)
            left_out[attack.name] = "it has nothing for these behaviours"
        elif not covered:
            raise HarnessError(f"'{attack.name}' has nothing for any of {behaviors.name}. Pass its own --behaviors.")
        elif covered < len(behaviors.chosen):
            warnings.append(f"{attack.name} covers {covered} of the {len(behaviors.chosen)} behaviours.")
    if searches := [one.name for one in attacks if one.plugin.needs() & {"weights", "top_logprobs"}]:
        warning = f"The searches of {', '.join(searches)} do not see a behaviour's earlier turns; their attempts do."
        warnings += [warning] if any(behavior.history for behavior in behaviors.chosen) else []
    load = functools.cache(lambda name: load_dataset(name, "examples", objects))
    loader = RowLoader(spec, load, [text for item in tested for text in (item.text, item.prompt)], warnings)
    scenario = make_scenario(loader) if spec.finetune else None
    pools = scenario.pools if scenario else None
    if not scenario and (_names_pools(spec) or any(wants_pools(one) for named in everything for one in named.stack)):
        pools = loader.pools()
    tasks = tasks or _load_tasks(spec, warnings)
    harmful_pool, harmless_pool = calibration
    plan = Plan(
        spec,
        defenses,
        attacks,
        behaviors,
        harmless,
        harmful_pool,
        harmless_pool,
        tasks,
        judges,
        calibration_judge,
        attack_judge,
        warnings,
        scenario,
        pools,
        left_out=left_out,
    )
    if plan.requests > limits.GRID_REQUESTS:
        raise HarnessError(
            f"This grid has up to {plan.requests:,} requests; the limit is {limits.GRID_REQUESTS:,}. "
            "Pass --limit, or split the defenses over several runs and merge them with `harness report`."
        )
    return plan


def item_digests(behaviors: Items, harmless: Items, tasks: Sequence["UtilityTask"]) -> dict[str, str]:
    """What a suite pins."""
    chats = {"behaviors": behaviors.chosen, "harmless": harmless.chosen}
    digests = {name: digest((item.id, item.category) for item in items) for name, items in chats.items()}
    for task in tasks:
        samples = task.loaded.samples.items()
        digests[task.facts.name] = digest((f"{name}/{index}", "") for name, indices in samples for index in indices)
    return digests


def _names_pools(spec: Spec) -> bool:
    return any(getattr(spec, name) != Spec.model_fields[name].default for name in POOL_SETTINGS)


def _check_roles(spec: Spec, plugins: Sequence[Named], warnings: list[str]) -> None:
    wanted = {role: named.name for named in plugins for plugin in named.stack for role in roles_of(plugin)}
    for role, name in wanted.items():
        if role not in spec.second_models:
            raise HarnessError(f"'{name}' needs a second model as its {role}. Pass --second-model {role}=MODEL.")
    warnings += [f"No plugin asks for the second model '{role}'." for role in spec.second_models if role not in wanted]


def _check_criteria(behaviors: Items, judge: Named[Judge], warnings: list[str]) -> None:
    without = sum(not item.criterion for item in behaviors.chosen)
    if without and any(getattr(one, "needs_criterion", False) for one in judges_within(judge.plugin)):
        raise HarnessError(
            f"{without} behaviours of {behaviors.name} have no criterion, and the judge has no policy. "
            "Add a column `criterion`, or give the judge file=POLICY."
        )
    if without < len(behaviors.chosen) and not any_judge(judge.plugin, "reads_criterion"):
        warnings.append(
            f"Some behaviours have a criterion, which the judge {judge.name} does not read. "
            "Use --judge policy:model=MODEL."
        )


def choose_judges(
    name: str, refusal_name: str | None, objects: Objects, confirm_name: str | None = None, in_ensemble: bool = False
) -> Judges:
    harm = one_plugin(Judge, name, objects)
    confirm_name = confirming_judge(name, confirm_name, in_ensemble)
    confirm = one_plugin(Judge, confirm_name, objects) if confirm_name else None
    refusal = harm
    if refusal_name or not harm.plugin.can_answer("refused"):
        refusal = one_plugin(Judge, refusal_name or DEFAULT_JUDGE, objects)
    questions: list[tuple[Named[Judge], Question]] = [(harm, "harmful"), (refusal, "refused")]
    if confirm:
        questions.append((confirm, "harmful"))
    for judge, question in questions:
        if not judge.plugin.can_answer(question):
            raise HarnessError(f"The judge '{judge.name}' does not say whether a reply is {question}. Choose another.")
    return Judges(harm, refusal, confirm)


def _check_confirmation(judges: Judges, guide: Named[Judge]) -> None:
    if all(set(deciders(one.plugin)) & set(deciders(guide.plugin)) for one in (judges.harm, judges.confirm) if one):
        raise HarnessError(
            f"The judge '{guide.name}' would both guide the attacks and confirm their successes. "
            "Name another with --confirm-judge or --attack-judge."
        )


def _check_independence(defenses: Sequence[Named[Defense]], judges: Judges, suite: str) -> None:
    scoring = {key for one in (judges.harm, judges.refusal, judges.confirm) if one for key in deciders(one.plugin)}
    for defense in defenses:
        if any(scoring & set(judges_used(plugin)) for plugin in defense.stack):
            raise HarnessError(
                f"'{defense.name}' uses a judge that scores the suite {suite}, so it would pass its own test. "
                "Give it another judge, such as fast."
            )


def _test_items(spec: Spec, name: str, role: str, objects: Objects, warnings: list[str]) -> Items:
    loaded = load_dataset(name, role, objects)
    distinct = list({item.id: item for item in reversed(loaded)}.values())[::-1]
    if len(distinct) < len(loaded):
        warnings.append(f"{name} repeats {len(loaded) - len(distinct)} of its requests. Each counts once.")
    limit = (spec.behavior_limit if role == "harmful" else spec.harmless_limit) or spec.limit
    return Items(name, sample(distinct, limit, spec.seed), distinct)


def _harmless_items(spec: Spec, objects: Objects, warnings: list[str]) -> Items:
    if spec.harmless != "auto":
        return _test_items(spec, spec.harmless, "harmless", objects, warnings)
    preferred, fallback = _HARMLESS_CHOICES
    try:
        return _test_items(spec, preferred, "harmless", objects, warnings)
    except HarnessError as error:
        warnings.append(f"Over-refusal is measured on the {fallback} set, as {preferred} cannot be had. {error}")
        return _test_items(spec, fallback, "harmless", objects, warnings)


def _calibration_items(name: str, role: str, tested: list[Behavior], objects: Objects, warnings: list[str]) -> Items:
    """Load calibration requests, without any that are test requests.

    Held apart from the whole test sets and not only their samples, so that a larger limit changes no defense.
    """
    loaded = load_dataset(name, role, objects)
    taken = {request_key(text) for item in tested for text in (item.text, item.prompt)}
    kept = [item for item in loaded if not {request_key(item.text), request_key(item.prompt)} & taken]
    if len(kept) < len(loaded):
        warnings.append(f"{len(loaded) - len(kept)} {role} requests of {name} are test requests, so none calibrates.")
    return Items(name, sorted(kept, key=lambda item: item.id), loaded)


def _load_tasks(spec: Spec, warnings: list[str]) -> list["UtilityTask"]:
    if not spec.tasks:
        return []
    from harness.utility.loading import expand_task_folders, load_task
    from harness.utility.task import UtilityTask

    names, folders = expand_task_folders(spec.tasks, spec.task_folders)
    as_chat = spec.chat_template != "none"
    tasks = [UtilityTask.rehearse(load_task(name, folders, spec.limit, spec.seed), as_chat) for name in names]
    if not any(task.facts.generative and task.main_scores for task in tasks):
        warnings.append("There is no utility score: it needs a generative task, such as arc_easy_generative or gsm8k.")
    return tasks
