# Adapts facebook/wav2vec2-base-960h with LoRA, sized for two cores; needs data.train
init: facebook/wav2vec2-base-960h
data:
  batch_seconds: 10
  buckets: 5
model:
  layer_drop: 0.05
  time_mask_share: 0.05
lora:
  rank: 8
  targets: [blocks]
  full: [head]
optimizer:
  learning_rate: 1e-3
  schedule: tri_stage
  clip_norm: 1.0
train:
  steps: 400
  log_every: 10
  validate_every: 200
  save_every: 200
