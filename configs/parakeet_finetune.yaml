# Fine-tunes all of Parakeet TDT v3; needs data.train
init: nvidia/parakeet-tdt-0.6b-v3
data:
  batch_seconds: 20
  buckets: 3
model:
  spec_augment: {time_masks: 4, time_width: 20, time_share: 0.05}
  encoder: {layer_drop: 0}
optimizer:
  learning_rate: 5e-5
  schedule: tri_stage
  clip_norm: 1.0
train:
  steps: 200
  log_every: 10
  validate_every: 100
  save_every: 100
  keep_best: 1
