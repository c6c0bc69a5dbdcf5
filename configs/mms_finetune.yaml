# Trains one language's adapters and head in facebook/mms-1b-all; needs data.train and model.language
init: facebook/mms-1b-all
data:
  batch_seconds: 60
  buckets: 5
model:
  dropout: 0.0
  attention_dropout: 0.0
  projection_dropout: 0.0
  layer_drop: 0.0
  time_mask_share: 0.05
optimizer:
  learning_rate: 1e-3
  schedule: linear
  clip_norm: 1.0
train:
  steps: 1000
  # This leaves blocks.adapter and head.
  freeze: [feature_encoder, feature_norm, projection, mask_vector, position, norm, blocks.attention*, blocks.feed_forward*]
  rematerialize: true
  log_every: 10
  validate_every: 200
  save_every: 200
