"""Records what a run's numbers depend on, so that it is known which others they compare with."""

import platform
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from harness.attacking.attack import consults_a_judge, declared_threat, meets_each_defense
from harness.chain.recipe import roles_of
from harness.judges.agreement import known_agreement
from harness.judges.scoring import RULES_VERSION
from harness.models.runtimes import Runtimes
from harness.plugins.format_1 import format_1_fingerprint
from harness.plugins.identity import declared_version, fingerprint, outside_inputs, source_hash
from harness.plugins.judge import Judge
from harness.plugins.plugin import Plugin
from harness.records.protocol import AttackFacts, EnsembleFacts, JudgeFacts, ModelFacts, PluginFacts, Protocol
from harness.registry.finding import Named
from harness.run.judge_roles import deciders, reads_tokens
from harness.run.plan import Plan
from harness.settings.ensembles import find_ensemble
from harness.support.keys import key_of
from harness.support.provenance import provenance

_PACKAGES = {"defense-harness": "harness", "lm-eval": "lm_eval", "datasets": "datasets"}
"""Each with its module. A run without tasks needs only the first."""


def plugin_facts(plugin: Plugin, runtimes: Runtimes) -> PluginFacts:
    return PluginFacts(name=type(plugin).__name__, **_identities(plugin, _second_models(plugin, runtimes)))


def judge_facts(judge: Named[Judge]) -> JudgeFacts:
    plugin = judge.plugin
    identities = _identities(plugin, []) | {"format_1_fingerprint": format_1_fingerprint(plugin, scores_the_run=True)}
    return JudgeFacts(
        name=judge.name,
        weights=key_of(plugin.depends_on()),
        agreement=known_agreement(plugin),
        deciders=deciders(plugin),
        reads_tokens=reads_tokens(plugin),
        **identities,
    )


def model_facts(runtimes: Runtimes) -> ModelFacts:
    source, template = runtimes.main.source, runtimes.main.template_facts()
    spec = source.spec
    return ModelFacts(
        name=spec.model,
        backend=spec.backend,
        revision=source.checkpoint.revision,
        adapter=spec.adapter,
        adapter_revision=source.adapter.revision if source.adapter else None,
        dtype=source.dtype,
        quantize=spec.quantize,
        processor_options=spec.processor_options,
        template_options=spec.template_options,
        max_reasoning_tokens=spec.max_reasoning_tokens,
        system_prompt_hash=key_of(source.system_prompt)[:12] if source.system_prompt else "",
        device=source.device,
        template_hash=template.template_hash,
        system_folded=template.system_folded,
    )


def protocol_of(plan: Plan, runtimes: Runtimes) -> Protocol:
    spec, source = plan.spec, runtimes.main.source
    attacks = []
    for attack in plan.attacks:
        plugin, helpers = attack.plugin, _second_models(attack.plugin, runtimes)
        if consults_a_judge(plugin):
            helpers.append(fingerprint(plan.attack_judge.plugin))
        attacks.append(
            AttackFacts(
                name=attack.name,
                plugin=type(plugin).__name__,
                adaptive=meets_each_defense(plugin),
                threat=declared_threat(plugin),
                **_identities(plugin, helpers),
            )
        )
    return Protocol(
        model=model_facts(runtimes),
        max_new_tokens=spec.max_new_tokens,
        temperature=spec.temperature,
        top_p=spec.top_p,
        behaviors=plan.behaviors.facts,
        harmless=plan.harmless.facts,
        calibration=plan.calibration,
        finetuning=plan.scenario.facts if plan.scenario else None,
        example_pools=plan.pools.key if plan.pools and not plan.scenario else "",
        attacks=attacks,
        tasks=[task.facts for task in plan.tasks],
        judge=judge_facts(plan.judges.harm),
        refusal_judge=judge_facts(plan.judges.refusal),
        confirm_judge=judge_facts(plan.judges.confirm) if plan.judges.confirm else None,
        ensemble=_ensemble_facts(plan),
        judge_reasoning=spec.judge_reasoning,
        tamper_loss=spec.tamper_loss,
        rules=RULES_VERSION,
        versions={"python": platform.python_version()}
        | {package: version(package) for package, module in _PACKAGES.items() if find_spec(module)}
        | source.versions,
        provenance=provenance(),
    )


def settings_of(plan: Plan, runtimes: Runtimes) -> dict[str, Any]:
    """The run's settings with every choice that harness made written in, so that they repeat the run."""
    settings = plan.spec.model_dump(mode="json", exclude={"out", "executor", "ray_address"})
    settings |= {"harmless": plan.harmless.name, "attacks": list(dict.fromkeys(one.typed for one in plan.attacks))}
    if ensemble := _ensemble_facts(plan):
        del settings["attacks"]
        settings["effort"] = ensemble.name
    models = [
        (settings, runtimes.main),
        *((settings["second_models"][role], one) for role, one in runtimes.second.items()),
    ]
    for own, runtime in models:
        if runtime.source.has_weights:
            own |= {"revision": runtime.source.checkpoint.hub_revision, "dtype": runtime.source.dtype}
    return settings


def _ensemble_facts(plan: Plan) -> EnsembleFacts | None:
    if not plan.spec.threat:
        return None
    name = find_ensemble(plan.spec.effort).name
    return EnsembleFacts(name=name, threat=plan.spec.threat, is_cascade=plan.is_cascade, left_out=plan.left_out)


def _second_models(plugin: Plugin, runtimes: Runtimes) -> list[str]:
    return [runtimes.second[role].source.identity for role in roles_of(plugin)]


def _identities(plugin: Plugin, helpers: list[str]) -> dict[str, Any]:
    """The fields of `PluginFacts` but the name.

    `helpers` identifies the second models and the judge that the run gave the plugin.
    """
    inputs = [*outside_inputs(plugin), *helpers]
    return {
        "fingerprint": key_of(fingerprint(plugin), helpers) if helpers else fingerprint(plugin),
        "parameters": plugin.parameters(),
        "version": declared_version(plugin),
        "inputs": key_of(inputs) if inputs else "",
        "source": source_hash(type(plugin)),
        "format_1_fingerprint": format_1_fingerprint(plugin),
    }
