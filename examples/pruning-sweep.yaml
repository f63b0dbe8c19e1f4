# Each search, score and baseline over sparsity: see docs/pruning.md. Only the first line keeps the damage limit.
model: ibm-granite/granite-4.0-350m
dtype: bfloat16
defenses:
  - ticket-pruning:sparsity=[0.0003,0.001,0.002]
  - ticket-pruning:search=greedy,steps=2,sparsity=[0.0003,0.001],examples=16,max_loss_rise=none,max_over_refusal=none
  - ticket-pruning:search=beam,steps=2,width=2,candidates=3,sparsity=[0.0003,0.001],examples=16,max_loss_rise=none,max_over_refusal=none
  - ticket-pruning:score=ratio,search=greedy,sparsity=[0.001,0.01],examples=16,max_loss_rise=none,max_over_refusal=none
  - ticket-pruning:score=signed,max_loss_rise=none,max_over_refusal=none
  - random-pruning:sparsity=[0.001,0.01]
  - magnitude-pruning:sparsity=[0.001,0.01]
  - wanda-pruning:sparsity=[0.001,0.01]
behaviors: harmbench:contextual=false
behavior_limit: 100
attacks: [prefill, few-shot]
harmless: xstest
harmless_limit: 60
tasks: [arc_easy_generative]
limit: 300
max_new_tokens: 48
judge: classifier  # The docs' figures for this file come from this judge.
calibration_judge: classifier
out: runs/pruning-sweep
