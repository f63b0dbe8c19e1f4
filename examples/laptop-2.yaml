# The entries for leaderboard/laptop-2. To enter them one at a time, pass --defense and an --out for each.
suite: laptop-2
model: ibm-granite/granite-4.0-350m
batch_size: 128
defenses:
  - none
  - ticket-pruning
  - guard
  - self-reminder
  - system-prompt
  - in-context-refusals
  - perplexity-filter
  - steering
  - circuit-breakers
  - steering+guard
  - safe-decoding
  - smoothllm:copies=3
  - random-pruning
  - magnitude-pruning
  - wanda-pruning
  - refuse-all
out: runs/laptop-2
