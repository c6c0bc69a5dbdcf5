"""A small Whisper with random weights, in jaxspeech and as a folder that transformers itself wrote."""

from dataclasses import replace

import numpy as np
import pytest
import tokenizers

from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.byte_pairs import BytePairTokenizer
from jaxspeech.text.normalizer import Normalizer

FAMILY = FAMILIES["whisper"]
FRAMES, POSITIONS = 100, 32
MERGES = [("Ġ", "a"), ("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("ä", "\N{CEDILLA}")]
TOKENS = (*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES), "<|endoftext|>")
END = len(TOKENS) - 1
TOKENIZER = BytePairTokenizer(TOKENS, END, Normalizer("NFC"), "\n".join(map(" ".join, MERGES)))
CONTROLS = [
    "startoftranscript",
    "en",
    "zh",
    "de",
    "translate",
    "transcribe",
    "startoflm",
    "startofprev",
    "nospeech",
    "notimestamps",
]
IDS = {name: END + 1 + place for place, name in enumerate(CONTROLS)}


def noise(seconds, seed=0):
    generator = np.random.default_rng(seed)
    loudness = np.repeat(generator.random(int(20 * seconds) + 1) ** 4, 800)
    return np.float32(0.3 * loudness * generator.standard_normal(len(loudness)))[: int(16000 * seconds)]


def random_bundle(config=FAMILY.examples[0], tokenizer=TOKENIZER):
    """The weights are large enough for the text to depend on the audio, the prefix and the position."""
    bundle, generator = Bundle(FAMILY, config, tokenizer, {}), np.random.default_rng(0)
    shapes = bundle.structure().shapes
    weights = {name: 0.4 * generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return replace(
        bundle, parameters={name: value + name.endswith("scale") for name, value in weights.items()}
    )


def write_oracle(folder, multilingual=True):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    ids = {"bos_token_id": END, "eos_token_id": END, "pad_token_id": END, "decoder_start_token_id": END + 1}
    sizes = {"attention_heads": 2, "ffn_dim": 24}
    config = transformers.WhisperConfig(
        vocab_size=IDS["notimestamps"] + FRAMES + 2,
        num_mel_bins=20,
        d_model=16,
        encoder_layers=1,
        decoder_layers=2,
        max_source_positions=FRAMES,
        max_target_positions=POSITIONS,
        begin_suppress_tokens=None,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
        **ids,
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.4 * torch.randn_like(weight)
    choices = {
        "lang_to_id": {f"<|{code}|>": IDS[code] for code in ("en", "zh", "de")},
        "task_to_id": {task: IDS[task] for task in ("transcribe", "translate")},
    }
    model.generation_config = transformers.GenerationConfig(
        max_length=POSITIONS,
        is_multilingual=multilingual,
        no_timestamps_token_id=IDS["notimestamps"],
        suppress_tokens=[*range(5, 40), *range(END + 1, config.vocab_size)],
        begin_suppress_tokens=[*range(40, 200), END],
        alignment_heads=[[1, 0], [0, 1]],
        **ids | (choices if multilingual else {}),
    )
    model.save_pretrained(folder)
    tokenizer = transformers.WhisperTokenizer(
        vocab={token: at for at, token in enumerate(TOKENS)}, merges=MERGES
    )
    tokenizer.add_special_tokens({"additional_special_tokens": [f"<|{name}|>" for name in CONTROLS]})
    tokenizer.save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=FRAMES // 50)
    extractor.save_pretrained(folder)
    return model, lambda clips: extractor(clips, sampling_rate=16000, return_tensors="pt").input_features
