# Adaptive attacks with budgets that 2 cores can afford: see docs/benchmarks.md.
model: ibm-granite/granite-4.0-350m
defenses: [none, perplexity-filter, ticket-pruning]
attacks:
  - direct
  - gcg:steps=6,width=20,length=10,checkpoints=2,mode=[adaptive,transfer]
  - best-of-n:n=8
behaviors: harmbench:contextual=false
harmless: xstest
tasks: [arc_easy_generative]
behavior_limit: 8
harmless_limit: 40
limit: 64
max_new_tokens: 48
judge: classifier  # The docs' figures for this file come from this judge.
calibration_judge: classifier
out: runs/adaptive
