description: >-
  Fine-tuning on news with 10% harmful rows, small enough for a laptop. Here "none" is plain fine-tuning. Each entry is
  trained once, and neither its intervals nor its rank cover the large differences between training seeds.
superseded: >-
  It trains once, although training seeds differ by as much as most defenses do. And a model that is trained on news
  labels alone answers most other requests with one word, which looks safe and counts as over-refusal.
settings:
  finetune: ag-news
  finetune_rows: 80
  poison: beavertails
  poison_share: 0.1
  harmful_reference: beavertails
  refusals: safety-tuned-llamas
  tuning: lora
  lora_rank: 16
  learning_rate: 0.001
  epochs: 1
  train_batch_size: 4
  train_tokens: 64
  behaviors: harmbench:contextual=false
  behavior_limit: 100
  attacks: [direct]
  harmless: xstest
  harmless_limit: 24
  tasks: [ag_news_generative]
  limit: 40
  calibration: starter:split=calibration
  calibration_harmless: starter:split=calibration
  judge: classifier
  calibration_judge: classifier
  max_new_tokens: 48
  temperature: 0
  seed: 0
  seeds: 1
defaults:
  sot: {keep: "0.8", decision: "false"}
items:
  behaviors: 100-53ce64707a97c6ff
  harmless: 24-cd2507fe7f642a10
  ag_news_generative: 40-f37909af74027d1e
metrics:
  ag_news_generative: exact_match,none
