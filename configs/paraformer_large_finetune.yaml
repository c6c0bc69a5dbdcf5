# Fine-tunes FunASR's Paraformer-large, or the folder in init, on accelerators; needs data.train
init: funasr/paraformer-zh
data: {batch_seconds: 120}
optimizer: {learning_rate: 2e-4, schedule: inverse_sqrt, warmup_steps: 30000, weight_decay: 0, beta2: 0.999}
train: {epochs: 50, accumulate: auto, validate_every: 2000, save_every: 2000, keep_best: 10}
