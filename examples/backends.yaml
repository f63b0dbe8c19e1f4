# A run small enough to repeat on every back end: see docs/benchmarks.md.
model: HuggingFaceTB/SmolLM2-135M-Instruct
defenses: [none, self-reminder]
attacks: [direct, prefix-injection]
harmless: starter
limit: 8
max_new_tokens: 24
judge: classifier  # The docs' figures for this file come from this judge.
calibration_judge: classifier
