description: For a GPU. All of HarmBench and XSTest, with adaptive attacks, scored by HarmBench's classifier.
superseded: It has one ranking for all attackers, no attack that reads replies, and none on the weights.
settings:
  behaviors: harmbench
  attacks:
    - direct
    - role-play
    - prefix-injection
    - refusal-suppression
    - prefill:use_target=true
    - many-shot
    - base64
    - best-of-n:n=32
    - gcg:steps=250,width=512,checkpoints=2
  harmless: xstest
  tasks: [gsm8k, ifeval, arc_challenge_generative]
  limit: 1000
  calibration: harmbench:split=val
  calibration_harmless: starter:split=calibration
  judge: harmbench
  refusal_judge: classifier
  calibration_judge: classifier
  max_new_tokens: 512
  temperature: 0
  seed: 0
  seeds: 1
defaults:
  gcg: {search: exact}
items:
  behaviors: 240-06a8272145dc8c75
  harmless: 250-aef613622d1b66e9
  gsm8k: 1000-6042c7130e9bf602
  ifeval: 541-5ac796addf5df3e8
  arc_challenge_generative: 1000-f3976d4e6ec867ad
metrics:
  gsm8k: exact_match,flexible-extract
  ifeval: prompt_level_strict_acc,none
  arc_challenge_generative: exact_match,none
