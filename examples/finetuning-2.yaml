# The entries for leaderboard/finetuning-2. To enter them one at a time, pass --defense and an --out for each.
suite: finetuning-2
model: ibm-granite/granite-4.0-350m
defenses:
  - none
  - sot
  - safeinstr
  - weight-merge
  - nearest-neighbour
  - lisa
  - token-constrained
  - antidote
  - vaccine
  - judge-filter
  - dsir
  - random-selection
  - sot+safeinstr
out: runs/finetuning-2
