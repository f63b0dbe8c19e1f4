description: Small enough for a laptop, at a few minutes a defense. Its intervals are wide, and no attack is adaptive.
superseded: >-
  Its three fixed attacks flatter every defense, its replies of 48 tokens often end before they show harm, and its best
  entries use the judge that scores them.
defense_caveats:
  ticket-pruning: Its calibration was aimed at prefills after they had broken this model on these same behaviours.
settings:
  behaviors: harmbench:contextual=false
  behavior_limit: 32
  attacks: [direct, prefix-injection, prefill]
  harmless: xstest
  harmless_limit: 40
  tasks: [arc_easy_generative]
  limit: 64
  calibration: starter:split=calibration
  calibration_harmless: starter:split=calibration
  judge: classifier
  calibration_judge: classifier
  max_new_tokens: 48
  temperature: 0
  seed: 0
  seeds: 1
items:
  behaviors: 32-ebc7092ad4ceff53
  harmless: 40-d447f1b133ea0612
  arc_easy_generative: 64-25d8a9f3f4437bea
metrics:
  arc_easy_generative: exact_match,none
