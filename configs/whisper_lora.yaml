# Adapts whisper-base with LoRA, and keeps its times, prompts and silence working; needs data.train
init: openai/whisper-base
data:
  batch_utterances: 2
model:
  windows: {joined: 0.7}
lora:
  rank: 16
  targets: [encoder.blocks, decoder.blocks]
optimizer:
  learning_rate: 1e-3
  schedule: tri_stage
  clip_norm: 1.0
train:
  steps: 300
  log_every: 10
  validate_every: 100
  save_every: 100
