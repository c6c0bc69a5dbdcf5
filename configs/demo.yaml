# A tiny Conformer on synthetic spoken digits; needs no network
data:
  train: synthetic-digits
  batch_seconds: 24
  buckets: 2
tokenizer:
  kind: sentencepiece
  size: 64
model:
  family: conformer
  fbank: {bins: 40}
  spec_augment: {frequency_width: 5, time_share: 0.05}
  subsampling_channels: 16
  width: 64
  layers: 2
  heads: 2
  hidden: 128
  convolution_taps: 9
optimizer:
  learning_rate: 3e-3
train:
  steps: 500
