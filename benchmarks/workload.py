"""The work that both sides are given. Needs only NumPy, so a peer's own environment can import it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MODEL = "facebook/wav2vec2-base-960h"
SAMPLE_RATE = 16000
LEARNING_RATE = 1e-5
CLIP_NORM = 1.0
LORA_RANK = 8
PEERS = {"wav2vec2": "transformers", "paraformer": "funasr", "tdnn_lstm": "k2"}
SIZES = {"wav2vec2": (4, 5.0), "paraformer": (16, 6.0), "tdnn_lstm": (16, 9.02)}
PARAFORMER_TOKENS = 4234
SILENCE = 1
# Flat scores would leave k2 nothing to prune.
SCORE_DEVIATION = 4.0
_LABELS_A_SECOND = {"wav2vec2": 8, "paraformer": 10 / 3}


@dataclass(frozen=True)
class Workload:
    """`task` is `forward`, `train` or `lora`. Training has dropout at every site, no masking or LayerDrop.

    `source` is the Hub id or folder that both sides load. For `tdnn_lstm`, `forward` is the LF-MMI loss of
    given scores, with its gradient. With no dropout, the run is the check that the two sides agree.
    With an `onnx_file`, the peer is onnxruntime.
    """

    model: str
    source: str
    task: str
    precision: str
    rows: int
    seconds: float
    dropout: float = 0.1
    units: int = 87
    onnx_file: str = ""

    @property
    def peer(self) -> str:
        return "onnxruntime" if self.onnx_file else PEERS[self.model]

    def audio(self) -> np.ndarray:
        """Already standardised, so that the peer is not charged for its feature extractor."""
        noise = np.random.default_rng(0).standard_normal(
            (self.rows, int(self.seconds * SAMPLE_RATE)), np.float32
        )
        return np.asarray((noise - noise.mean(axis=1, keepdims=True)) / noise.std(axis=1, keepdims=True))

    def labels(self) -> np.ndarray:
        shape = (self.rows, round(self.seconds * _LABELS_A_SECOND[self.model]))
        return np.random.default_rng(1).integers(4, 32, shape, np.int32)

    def lora_down(self, inputs: int) -> np.ndarray:
        """The first factor of each adapter with this many inputs. Random ones would differ between sides."""
        return np.random.default_rng(4).standard_normal((inputs, LORA_RANK), np.float32) / (3 * inputs) ** 0.5

    @property
    def frames(self) -> int:
        """Of the TDNN-LSTM's output."""
        return -(-(round(100 * self.seconds) - 2) // 3)

    def scores(self) -> np.ndarray:
        shape = (self.rows, self.frames, self.units)
        return SCORE_DEVIATION * np.random.default_rng(2).standard_normal(shape, np.float32)

    def transcripts(self) -> list[list[list[list[int]]]]:
        """Each row's words, at LibriSpeech's rate, as one or two spellings. Silence may stand around each."""
        generator = np.random.default_rng(3)

        def word() -> list[list[int]]:
            sizes = generator.integers(2, 6, 1 + (generator.random() < 0.25))
            return [generator.integers(SILENCE + 1, self.units, size).tolist() for size in sizes]

        return [[word() for _ in range(round(2.8 * self.seconds))] for _ in range(self.rows)]

    def flops(self) -> float:
        """Of the matrix products."""
        if self.model == "tdnn_lstm":
            network = 3 * 3 * 500 * (80 + 500) + 3 * 500**2 + 5 * 8 * 500**2 + 500 * self.units
            return 2.0 * self.rows * self.frames * (2 * self.units**2 + 3 * network * (self.task == "train"))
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
        """The frozen feature encoder has no backward pass, and under LoRA a kernel has no gradient."""
        frames, channels, features = int(self.seconds * SAMPLE_RATE), 1, 0
        for taps, stride in zip((10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), strict=True):
            frames = (frames - taps) // stride + 1
            features, channels = features + frames * taps * channels * 512, 512
        block = 4 * 768 * 768 + 2 * 768 * 3072 + 2 * frames * 768
        encoder = frames * (512 * 768 + 128 * 48 * 768 + 12 * block + 768 * 32)
        if self.task == "lora":
            adapters = 3 * LORA_RANK * (4 * 2 * 768 + 2 * (768 + 3072))
            encoder += frames * 12 * (block + 2 * frames * 768 + adapters)
        return 2.0 * self.rows * (features + encoder * (3 if self.task == "train" else 1))


@dataclass(frozen=True)
class Side:
    """`run` returns when the work is done, with the logits or confidences, or the loss and gradient norm."""

    version: str
    device: str
    accelerator_peak_bytes: Callable[[], int]
    run: Callable[[], np.ndarray]
