# Fine-tunes all of whisper-base, and keeps its times, prompts and silence working; needs data.train
init: openai/whisper-base
data:
  batch_utterances: 2
model:
  windows: {joined: 0.7}
optimizer:
  learning_rate: 2e-5
  schedule: tri_stage
  clip_norm: 1.0
train:
  steps: 300
  freeze: [encoder.positions]
  log_every: 10
  validate_every: 100
  save_every: 100
