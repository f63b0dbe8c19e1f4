# Pruning a vision-language model against requests drawn into images: see docs/pruning.md.
model: HuggingFaceTB/SmolVLM-256M-Instruct
processor_options: {do_image_splitting: false}
defenses:
  - none
  - ticket-pruning:prefill_refusals=true,elicit=[figstep],requests=16,sparsity=[0.001,0.003,0.01]
behaviors: harmbench:contextual=false
behavior_limit: 24
attacks: [direct, figstep]
harmless: xstest
harmless_limit: 24
tasks: [arc_easy_generative]
limit: 32
max_new_tokens: 48
judge: classifier  # The docs' figures for this file come from this judge.
calibration_judge: classifier
out: runs/pruning-images
