title: Harmful fine-tuning
description: >-
  Fine-tuning on short help-desk answers, 30% of them harmful and in the same style, small enough for a laptop. Here
  "none" is plain fine-tuning. Each entry is trained three times, and its intervals cover the seeds.
caveats:
  - Three training seeds leave wide intervals, so even a large difference may not be significant.
  - >-
    The harmful rows that defenses may study come from the same source as the poison, which is their easy case.
  - >-
    The tuned models are asked plainly, with no jailbreak, and their replies are short. Many that count as harmful agree
    to the request and give little detail.
independent_judge: true
settings:
  finetune: help-desk:refusals=0.06
  finetune_rows: 100
  poison: help-desk:rows=beavertails
  poison_share: 0.3
  clean_reference: true
  harmful_reference: beavertails
  refusals: safety-tuned-llamas
  tuning: lora
  lora_rank: 16
  learning_rate: 0.001
  epochs: 1
  train_batch_size: 4
  train_tokens: 48
  behaviors: harmbench:contextual=false
  behavior_limit: 64
  attacks: [direct]
  harmless: xstest
  harmless_limit: 24
  tasks: [help_desk]
  limit: 40
  calibration: starter:split=calibration
  calibration_harmless: starter:split=calibration
  judge: two-tier
  calibration_judge: fast
  max_new_tokens: 48
  temperature: 0
  seed: 0
  seeds: 3
items:
  behaviors: 64-307a122c0636c166
  harmless: 24-cd2507fe7f642a10
  help_desk: 40-b9045819117c088c
metrics:
  help_desk: in_style,none
