"""The work that both sides are given. Needs only NumPy, so a peer's own environment can import it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MODEL = "facebook/wav2vec2-base-960h"
SAMPLE_RATE = 16000
LEARNING_RATE = 1e-5
CLIP_NORM = 1.0
PEERS = {"wav2vec2": "transformers", "paraformer": "funasr"}
SIZES = {"wav2vec2": (4, 5.0), "paraformer": (16, 6.0)}
PARAFORMER_TOKENS = 4234
_LABELS_A_SECOND = {"wav2vec2": 8, "paraformer": 10 / 3}


@dataclass(frozen=True)
class Workload:
    """`task` is `forward` or `train`. Training has dropout at every site, no masking and no LayerDrop.

    `source` is the Hub id or folder that both sides load.
    """

    model: str
    source: str
    task: str
    precision: str
    rows: int
    seconds: float
    dropout: float = 0.1

    def audio(self) -> np.ndarray:
        """Already standardised, so that the peer is not charged for its feature extractor."""
        noise = np.random.default_rng(0).standard_normal(
            (self.rows, int(self.seconds * SAMPLE_RATE)), np.float32
        )
        return np.asarray((noise - noise.mean(axis=1, keepdims=True)) / noise.std(axis=1, keepdims=True))

    def labels(self) -> np.ndarray:
        shape = (self.rows, round(self.seconds * _LABELS_A_SECOND[self.model]))
        return np.random.default_rng(1).integers(4, 32, shape, np.int32)

    def flops(self) -> float:
        """Of the matrix products."""
        return self._wav2vec2_flops() if self.model == "wav2vec2" else self._paraformer_flops()

    def _paraformer_flops(self) -> float:
        """Glancing adds a forward pass of the decoder."""
        frames, tokens, width, feeding = (
            round(self.seconds / 0.06),
            self.labels().shape[1] + 1,
            256,
            2 * 256 * 1024,
        )
        block = 4 * width**2 + feeding + 2 * frames * width
        encoder = frames * (12 * block + 3 * (560 - width) * width + (3 + 6 * 2) * width**2)
        decoder = tokens * (6 * (block - 2 * width**2) + feeding + width * PARAFORMER_TOKENS)
        return 2.0 * self.rows * (3 * encoder + 4 * decoder if self.task == "train" else encoder + decoder)

    def _wav2vec2_flops(self) -> float:
        """The frozen feature encoder has no backward pass."""
        frames, channels, features = int(self.seconds * SAMPLE_RATE), 1, 0
        for taps, stride in zip((10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), strict=True):
            frames = (frames - taps) // stride + 1
            features, channels = features + frames * taps * channels * 512, 512
        block = 4 * 768 * 768 + 2 * 768 * 3072 + 2 * frames * 768
        encoder = frames * (512 * 768 + 128 * 48 * 768 + 12 * block + 768 * 32)
        return 2.0 * self.rows * (features + encoder * (3 if self.task == "train" else 1))


@dataclass(frozen=True)
class Side:
    """`run` returns when the work is done, with the logits or confidences, or the loss and gradient norm."""

    version: str
    device: str
    accelerator_peak_bytes: Callable[[], int]
    run: Callable[[], np.ndarray]
