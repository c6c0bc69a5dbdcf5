# A small Paraformer that learns to write hotwords with no bonus; needs data.train
data:
  batch_seconds: 20
  buckets: 5
  speeds: [0.88, 0.94, 1.0, 1.06, 1.12]
tokenizer: {kind: sentencepiece, algorithm: bpe, size: 256}
model:
  family: paraformer
  fbank: {bins: 40}
  cmvn: utterance
  spec_augment: {frequency_masks: 2, frequency_width: 8, time_masks: 4, time_width: 12, time_share: 0.05}
  encoder: {subsampling_channels: 32, width: 96, layers: 4, hidden: 256, attention_dropout: 0.1}
  predictor: {predicts_end: false}
  decoder: {layers: 2, hidden: 256, taps: 3, attention_dropout: 0.1}
  ctc_weight: 0.1
  sampling_ratio: 0
  hotwords: {enabled: true, longest: 4, rate: 1, double_rate: 1, guidance_weight: 1, spelling_weight: 0.3}
optimizer: {learning_rate: 2e-3, weight_decay: 0.1}
train: {epochs: 60, log_every: 500, validate_every: 2000, save_every: 2000}
