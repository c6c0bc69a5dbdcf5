# Adapts Parakeet TDT v3 with LoRA, in 12 GB on a CPU; needs data.train
init: nvidia/parakeet-tdt-0.6b-v3
data:
  batch_seconds: 20
  buckets: 3
model:
  spec_augment: {time_masks: 4, time_width: 20, time_share: 0.05}
  encoder: {layer_drop: 0}
lora:
  rank: 8
  targets: [encoder.blocks, predictor, joint, head]
optimizer:
  learning_rate: 1e-3
  schedule: tri_stage
  clip_norm: 1.0
train:
  steps: 200
  log_every: 10
  validate_every: 100
  save_every: 100
