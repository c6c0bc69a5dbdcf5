"""Small random Parakeet and Nemotron models in transformers, and what they give for a clip."""

import numpy as np
import pytest

from jaxspeech.data.formants import DIGITS, Voice, speak
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.parakeet_vocabulary import from_nemo, save_for_transformers
from jaxspeech.text.tokenizer import SentencePieceTokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PIECES = SentencePieceTokenizer.build(DIGITS, Normalizer(), 24).model
TOKENIZER = from_nemo(PIECES)
SIZE, BLANK = len(TOKENIZER), TOKENIZER.blank
_GENERATOR = np.random.default_rng(0)
CLIPS = [
    (clip + 0.003 * _GENERATOR.standard_normal(len(clip))).astype(np.float32)
    for clip in (speak(words, Voice(150, 1, 1), _GENERATOR) for words in (DIGITS[:6], DIGITS[6:9]))
]
_ENCODER = {
    **{"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32},
    **{"num_mel_bins": 16, "subsampling_conv_channels": 4, "conv_kernel_size": 5},
}
_KINDS = {
    "tdt": ("ParakeetForTDT", {"attention_bias": False, "convolution_bias": False, "scale_input": False}),
    "rnnt": ("ParakeetForRNNT", {"subsampling_factor": 4, "convolution_bias": False}),
    "ctc": ("ParakeetForCTC", {}),
    "nemotron": ("NemotronAsrStreamingForRNNT", {"sliding_window": 7, "default_num_lookahead_tokens": 2}),
}


@torch.no_grad()
def save_random(folder, kind):
    """Saves a model whose search writes both blanks and labels, and returns it with its feature extractor."""
    name, encoder = _KINDS[kind]
    settings = {"vocab_size": SIZE, "encoder_config": _ENCODER | encoder, "pad_token_id": BLANK}
    if kind != "ctc":
        settings |= {"blank_token_id": BLANK, "decoder_hidden_size": 12}
        # transformers' TDT search ignores this limit, so there it must not be reached.
        settings["max_symbols_per_step"] = 20 if kind == "tdt" else 4
    torch.manual_seed(0)
    model = getattr(transformers, name)(getattr(transformers, name).config_class(**settings)).eval()
    for key, value in model.state_dict().items():
        if key.endswith("running_var"):
            value.uniform_(0.5, 2)
        elif value.is_floating_point():
            value += torch.randn_like(value) * (0.1 if value.ndim == 1 else value[0].numel() ** -0.5)
    extractor = getattr(transformers, name.partition("For")[0] + "FeatureExtractor")(feature_size=16)
    _enliven(model, model.encoder(**features(extractor, CLIPS[0])).last_hidden_state)
    if kind != "ctc":
        model.generation_config.decoder_start_token_id = BLANK
    if kind == "tdt":
        model.generation_config.suppress_tokens = list(range(SIZE, SIZE + 5))
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    save_for_transformers(TOKENIZER, folder, kind == "ctc")
    return model, extractor


def _enliven(model, states):
    """Rescales the heads, so that the likeliest token depends on the frame and on the labels before it."""

    def standardized(layer, inputs):
        outputs = layer(inputs).flatten(0, -2)
        layer.bias -= outputs.mean(0)
        layer.bias /= outputs.std(0)
        layer.weight.view(len(layer.bias), -1).div_(outputs.std(0)[:, None])
        return layer(inputs).flatten(0, -2)

    if hasattr(model, "ctc_head"):
        standardized(model.ctc_head, states)
        model.ctc_head.bias[BLANK] += 1
        return
    decoder = model.decoder
    decoder.embedding.weight *= 4
    decoder.embedding.weight[BLANK] = 0  # as in NeMo
    outputs = decoder.lstm(decoder.embedding(torch.randint(SIZE, (1, 50))))[0]
    frames = standardized(model.encoder_projector, states)
    standardized(
        model.joint.head, (frames[:, None] + standardized(decoder.decoder_projector, outputs)).relu()
    )
    model.joint.head.bias[BLANK] += 2


def features(extractor, clip):
    return extractor(clip, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)


def greedy_steps(model, inputs):
    """The token that transformers' search chose at each step, blanks included. CTC's repeats are merged."""
    if hasattr(model, "ctc_head"):
        return torch.unique_consecutive(model.generate(**inputs)[0]).tolist()
    return model.generate(**inputs, max_new_tokens=1000).sequences[0, 1:].tolist()
