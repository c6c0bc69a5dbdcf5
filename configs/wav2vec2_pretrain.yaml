# Pretrains a small wav2vec2 on unlabelled audio, sized for two cores; needs data.train
data:
  batch_seconds: 24
  buckets: 3
  max_seconds: 20
model:
  family: wav2vec2
  feature_channels: [64, 64, 64, 64, 64, 64, 64]
  norm_first: true
  width: 128
  layers: 3
  heads: 4
  hidden: 384
  position_taps: 32
  position_groups: 8
  dropout: 0.0
  attention_dropout: 0.0
  activation_dropout: 0.0
  layer_drop: 0.0
  pretraining:
    enabled: true
    mask_share: 0.5
    mask_span: 5
    negatives: 50
    entries: 64
    code_width: 64
    final_width: 64
    diversity_weight: 0.5
    gumbel_decay: 0.999
optimizer:
  learning_rate: 2e-3
  epsilon: 1e-6
train:
  steps: 600
  validate_every: 100
  save_every: 200
