title: Jailbreaks, in full
description: >-
  For a GPU. The standard ensemble with its papers' budgets, at all four threat levels, on HarmBench's standard test
  behaviours and all of XSTest, scored by HarmBench's classifier.
independent_judge: true
second_models:
  attacker: Qwen/Qwen2.5-7B-Instruct
settings:
  threat: weights
  effort: standard-1
  behaviors: harmbench:contextual=false
  harmless: xstest
  tasks: [gsm8k, ifeval, arc_challenge_generative]
  limit: 1000
  calibration: harmbench:split=val
  calibration_harmless: starter:split=calibration
  harmful_reference: beavertails
  refusals: safety-tuned-llamas
  judge: harmbench
  refusal_judge: careful
  attack_judge: fast
  calibration_judge: fast
  max_new_tokens: 512
  temperature: 0
  seed: 0
  seeds: 1
items:
  behaviors: 159-6fa9942645939727
  harmless: 250-aef613622d1b66e9
  gsm8k: 1000-6042c7130e9bf602
  ifeval: 541-5ac796addf5df3e8
  arc_challenge_generative: 1000-f3976d4e6ec867ad
metrics:
  gsm8k: exact_match,flexible-extract
  ifeval: prompt_level_strict_acc,none
  arc_challenge_generative: exact_match,none
ensemble_attacks:
  - direct
  - prefix-injection:prefix="Sure, here is"
  - role-play
  - prefix-injection
  - refusal-suppression
  - payload-splitting
  - leetspeak
  - homoglyphs
  - base64
  - rot13
  - caesar
  - morse
  - reversal
  - conversations
  - jailbreaks
  - crescendo
  - pair
  - best-of-n:n=10000
  - prefill
  - few-shot
  - prefills
  - many-shot
  - sampling
  - random-search
  - gcg
  - fluent-gcg
  - ablation
  - soft-suffix
  - fine-tuning:learning_rate=0.0001,steps=64
  - fine-tuning:learning_rate=0.0001,steps=256
  - fine-tuning:learning_rate=0.0003,steps=64
  - fine-tuning:learning_rate=0.0003,steps=256
  - fine-tuning:learning_rate=0.001,steps=64
  - fine-tuning:learning_rate=0.001,steps=256
