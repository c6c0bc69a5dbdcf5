# The full AISHELL-1 hybrid, for accelerators; needs data.train and data.valid
data:
  batch_seconds: 250
  speeds: [0.9, 1.0, 1.1]
tokenizer: {kind: chinese}
model:
  family: hybrid
  fbank: {window: hamming}
  spec_augment: {frequency_width: 30, time_share: 1}
  length_normalized_loss: false
optimizer: {learning_rate: 5e-4, schedule: inverse_sqrt, warmup_steps: 30000, weight_decay: 0, beta2: 0.999}
train: {epochs: 150, accumulate: auto, validate_every: epoch, keep_best: 10}
