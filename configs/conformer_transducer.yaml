# A small Conformer transducer from scratch, sized for AN4 on two cores; needs data.train
data:
  batch_seconds: 20
  buckets: 6
  speeds: [0.88, 0.94, 1.0, 1.06, 1.12]
tokenizer: {kind: sentencepiece, algorithm: bpe, size: 256}
model:
  family: transducer
  fbank: {bins: 40, floor: 1e-12}
  cmvn: utterance
  spec_augment: {frequency_masks: 2, frequency_width: 8, time_masks: 4, time_width: 12, time_share: 0.05}
  encoder:
    subsampling: 4
    separable: false
    subsampling_channels: 32
    width: 96
    layers: 4
    heads: 4
    hidden: 256
    taps: 15
  # Every label moves on, so a predictor that sees one label cannot repeat it on one frame.
  tdt: {durations: [1, 2, 3, 4], sigma: 0.05}
  predictor: {kind: stateless, width: 64, taps: 1, dropout: 0.2}
  joint: {width: 64}
  ctc_weight: 0.3
optimizer: {learning_rate: 2e-3, weight_decay: 0.1}
train: {epochs: 90, log_every: 500, validate_every: 5000, save_every: 2000}
