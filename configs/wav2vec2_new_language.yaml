# Teaches facebook/wav2vec2-base-960h a new language or script, sized for two cores; needs data.train
init: facebook/wav2vec2-base-960h
data:
  batch_seconds: 10
  buckets: 5
tokenizer:
  kind: characters
model:
  layer_drop: 0.05
  time_mask_share: 0.05
optimizer:
  learning_rate: 2e-4
  schedule: tri_stage
  clip_norm: 1.0
train:
  steps: 400
  freeze: [feature_encoder]
  log_every: 10
  validate_every: 200
  save_every: 200
