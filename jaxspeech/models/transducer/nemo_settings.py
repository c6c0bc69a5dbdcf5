"""The settings of NeMo's FastConformer models, under its names and with its defaults.

A `Literal` lists the values that jaxspeech can honour.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from jaxspeech.core.bounds import NonNegative, NonNegativeFloat, Positive, PositiveFloat, Rate, Share
from jaxspeech.models.transducer.transformers_settings import FeatureExtractor
from jaxspeech.nn.chunks import ALL_HISTORY, Chunks
from jaxspeech.nn.subsampling import Factor
from jaxspeech.ops.mel import MelSpectrogram

_UNLIMITED = (-1, -1)


@dataclass(frozen=True)
class Preprocessor:
    sample_rate: Positive = 16000
    features: Positive = 64
    window_size: PositiveFloat = 0.02
    window_stride: PositiveFloat = 0.01
    window: Literal["hann"] = "hann"
    n_fft: Positive | None = None
    preemph: Share | None = 0.97
    normalize: Literal["per_feature", "NA", "None", "none", False] | None = "per_feature"
    lowfreq: Literal[0] = 0
    highfreq: float | None = None
    mel_norm: Literal["slaney"] = "slaney"
    mag_power: float = 2.0
    log: Literal[True] = True
    log_zero_guard_type: Literal["add"] = "add"
    log_zero_guard_value: PositiveFloat = MelSpectrogram.floor
    frame_splicing: Literal[1] = 1
    exact_pad: Literal[False] = False
    use_torchaudio: Literal[False] = False

    def __post_init__(self) -> None:
        fixed = {"highfreq": self.sample_rate / 2, "mag_power": 2}
        for key, supported in fixed.items():
            if (value := getattr(self, key)) is not None and not math.isclose(value, supported, rel_tol=1e-3):
                raise ValueError(f"{key} is {value}, but only {supported} is supported")
        self.fbank()

    def fbank(self) -> MelSpectrogram:
        window, hop = (int(seconds * self.sample_rate) for seconds in (self.window_size, self.window_stride))
        points = self.n_fft or 1 << (window - 1).bit_length()
        extractor = FeatureExtractor(self.features, self.sample_rate, window, hop, points, self.preemph)
        return replace(extractor.fbank(), floor=self.log_zero_guard_value)


@dataclass(frozen=True)
class Encoder:
    n_layers: Positive
    d_model: Positive
    feat_out: int = -1
    subsampling: str = "striding"
    subsampling_factor: Factor = 4
    subsampling_conv_channels: int = -1
    causal_downsampling: bool = False
    reduction: None = None
    xscaling: bool = True
    ff_expansion_factor: Positive = 4
    self_attention_model: Literal["rel_pos"] = "rel_pos"
    n_heads: Positive = 4
    att_context_size: list[tuple[int, int]] | tuple[int, int] | None = None
    att_context_style: str = "regular"
    conv_kernel_size: Positive = 31
    conv_norm_type: Literal["batch_norm", "layer_norm"] = "batch_norm"
    conv_context_size: Any = None
    use_bias: bool = True
    dropout: Rate = 0.1
    dropout_att: Rate = 0.0

    def __post_init__(self) -> None:
        if self.subsampling != "dw_striding":
            raise ValueError(f"subsampling is {self.subsampling!r}; only FastConformer's dw_striding loads")
        if self.feat_out > 0 and self.feat_out != self.d_model:
            raise ValueError(f"feat_out is {self.feat_out}, but a projection of the output is not supported")
        self.chunks()

    def chunks(self) -> Chunks:
        """Returns the attention's chunks. Of several contexts, NeMo decodes with the first."""
        contexts, reach = self.att_context_size or _UNLIMITED, self.conv_kernel_size - 1
        left, right = contexts[0] if isinstance(contexts, list) else contexts
        centred = self.conv_context_size in (None, [reach // 2] * 2)
        if (left, right) == _UNLIMITED and centred and not self.causal_downsampling:
            return Chunks()
        causal = self.causal_downsampling and self.conv_context_size in ("causal", [reach, 0])
        if causal and self.att_context_style == "chunked_limited" and right >= 0:
            return Chunks(True, right + 1, left if left >= 0 else ALL_HISTORY)
        raise ValueError(
            f"att_context_size {[left, right]} ({self.att_context_style}), conv_context_size "
            f"{self.conv_context_size} and causal_downsampling {self.causal_downsampling} are neither "
            "full context nor causal with chunked_limited attention"
        )


@dataclass(frozen=True)
class Prednet:
    pred_hidden: Positive = 640
    pred_rnn_layers: Positive = 1
    rnn_hidden_size: Literal[-1] = -1
    dropout: Rate = 0.0


@dataclass(frozen=True)
class Decoder:
    prednet: Prednet = field(default_factory=Prednet)
    normalization_mode: None = None


@dataclass(frozen=True)
class Jointnet:
    joint_hidden: Positive = 640
    activation: Literal["relu", "ReLU"] = "relu"


@dataclass(frozen=True)
class Joint:
    jointnet: Jointnet = field(default_factory=Jointnet)
    num_extra_outputs: NonNegative = 0


@dataclass(frozen=True)
class Greedy:
    max_symbols: Positive | None = None
    max_symbols_per_step: Positive | None = None


@dataclass(frozen=True)
class Decoding:
    greedy: Greedy = field(default_factory=Greedy)
    durations: tuple[NonNegative, ...] | None = None


@dataclass(frozen=True)
class TdtLoss:
    durations: tuple[NonNegative, ...] | None = None
    sigma: NonNegativeFloat = 0.0


@dataclass(frozen=True)
class Loss:
    tdt_kwargs: TdtLoss | None = None


@dataclass(frozen=True)
class AuxiliaryCtc:
    ctc_loss_weight: Rate = 0.5


@dataclass(frozen=True)
class Vocabulary:
    type: Literal["bpe", "BPE"] = "bpe"
    model_path: str = ""


@dataclass(frozen=True)
class NemoConfig:
    tokenizer: Vocabulary
    preprocessor: Preprocessor
    encoder: Encoder
    decoder: Decoder = field(default_factory=Decoder)
    joint: Joint = field(default_factory=Joint)
    decoding: Decoding | None = None
    loss: Loss | None = None
    aux_ctc: AuxiliaryCtc | None = None
