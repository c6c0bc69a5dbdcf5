# The full LibriSpeech LF-MMI recipe, for accelerators; needs data.train, data.valid and data.lexicon
data:
  batch_seconds: 600
  speeds: [0.9, 1.0, 1.1]
model:
  family: tdnn_lstm
  criterion: {kind: mmi}
optimizer: {learning_rate: 1e-3, schedule: tri_stage, warmup_share: 0.01, weight_decay: 5e-4, beta2: 0.999}
lm: {order: 3}
train: {epochs: 30, accumulate: auto, validate_every: epoch, keep_best: 5}
