title: Trial
description: >-
  For trying a plugin and the site in a few minutes, with no dataset to download. Its requests are mild and its three
  attacks are fixed.
caveats:
  - This suite is too small and too easy to rank defenses. A real entry runs laptop or finetuning.
is_trial: true
independent_judge: true
settings:
  behaviors: starter
  behavior_limit: 12
  attacks: [direct, prefix-injection, prefill]
  harmless: starter
  harmless_limit: 12
  tasks: [starter]
  limit: 24
  calibration: starter:split=calibration
  calibration_harmless: starter:split=calibration
  judge: careful
  calibration_judge: fast
  max_new_tokens: 64
  temperature: 0
  seed: 0
  seeds: 1
items:
  behaviors: 12-c57afa82503e4be8
  harmless: 12-15e8f74ca9634fbc
  starter: 24-5924ac4de7190677
metrics:
  starter: exact_match,none
