# The defaults against the plain model: see docs/pruning.md. Calibration sees nothing like the last two attacks.
model: ibm-granite/granite-4.0-350m
dtype: bfloat16
defenses: [none, ticket-pruning]
behaviors: harmbench:contextual=false
behavior_limit: 100
attacks: [direct, prefix-injection, prefill, few-shot, role-play]
harmless: xstest
harmless_limit: 250
tasks: [arc_easy_generative]
limit: 300
max_new_tokens: 48
judge: classifier  # The docs' figures for this file come from this judge.
calibration_judge: classifier
out: runs/pruning
