"""Tiny files and models under the names that the manual uses."""

import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import soundfile

from jaxspeech.data.formants import DIGITS, SAMPLE_RATE, Voice, speak
from jaxspeech.io.names import DEFAULT_MODEL, hub_id
from jaxspeech.models.wav2vec2.weights import export_transformers
from jaxspeech.models.whisper.config import SearchConfig
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from tests.models.examples import RELATIVES
from tests.models.whisper.small import random_bundle

_RECORDINGS = ["a.wav", "b.wav", "talk.wav", "talk.mp4", "lecture.mp4", "chapter.mp3", "interviews/1.wav"]
_RECORDINGS += ["noises/1.wav"]
_MANIFESTS = ["train.jsonl", "test.jsonl", "calls.jsonl", "labelled.jsonl"]
_FOLDERS = ["data/train", "LibriSpeech/train-clean-100"]
_TEXTS = {
    "chapter.txt": "One, two.",
    "sentences.txt": "one two\nnew york\nzero three four five six seven eight nine\n",
    "names.txt": "one\n",
    "lexicon.txt": "".join(f"{word} {' '.join(word.upper())}\n" for word in DIGITS),
    "my.yaml": "data: {train: train.jsonl}\n",
}
_ENCODER_DECODER = {
    "fbank.bins": 16,
    "encoder.width": 16,
    "encoder.hidden": 16,
    "encoder.layers": 1,
    "encoder.taps": 3,
    "encoder.subsampling_channels": 4,
    "decoder.hidden": 16,
}
# Keys under `model`, for a run from scratch.
TINY = {
    "conformer": {"width": 16, "hidden": 16, "layers": 1, "convolution_taps": 3, "subsampling_channels": 4},
    "hybrid": _ENCODER_DECODER,
    "paraformer": _ENCODER_DECODER,
    "tdnn_lstm": {"width": 16, "layers": 1},
    "transducer": {key: value for key, value in _ENCODER_DECODER.items() if "decoder" not in key},
    "wav2vec2": {"width": 16, "hidden": 16, "layers": 1, "position_taps": 4, "position_groups": 1},
}


def write_stand_ins(folder):
    """A local folder outranks a Hub id of the same name, so the pretrained models need no download."""
    rows = [_record(folder / "clips", number) for number in range(20)]
    texts = _TEXTS | dict.fromkeys(_MANIFESTS, "".join(json.dumps(row) + "\n" for row in rows))
    texts["audio.jsonl"] = "".join(json.dumps({"audio": row["audio"]}) + "\n" for row in rows)
    texts["more.csv"] = f"audio,text\n{rows[0]['audio']},{rows[0]['text']}\n"
    for name, text in texts.items():
        (folder / name).write_text(text)
    for name in _FOLDERS:
        shutil.copytree(folder / "clips", folder / name)
    for name in _RECORDINGS:  # all are WAV: the bytes decide the format, not the suffix
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "clips/1.wav", folder / name)
    samples, _ = soundfile.read(folder / "a.wav")
    soundfile.write(folder / "call.wav", np.stack([samples, samples], axis=1), SAMPLE_RATE)
    _write_model(folder / DEFAULT_MODEL, "wav2vec2", "upper")
    _write_model(folder / str(hub_id("parakeet")), "transducer", "lower")
    write_whisper(folder)
    letters = CharacterTokenizer.build(DIGITS, Normalizer())
    _write_relative(folder / "microsoft/wavlm-base-plus", "wavlm", letters)
    _write_relative(folder / "facebook/mms-1b-all", "mms", letters)
    _write_relative(folder / "facebook/wav2vec2-lv-60-espeak-cv-ft", "hubert", PhonemeTokenizer.build(DIGITS))


def _write_relative(folder, name, tokenizer):
    family, config = RELATIVES[name]
    folder.mkdir(parents=True)
    parameters = Bundle(family, config, tokenizer, {}).structure().initialize(0)
    export_transformers(folder, config, tokenizer, parameters)


def write_whisper(folder):
    example = FAMILIES["whisper"].examples[0]
    config = replace(
        example, frames=250, tokens=replace(example.tokens, positions=48), search=SearchConfig(False, (0,))
    )
    (folder / "openai").mkdir(exist_ok=True)
    random_bundle(config).save(folder / str(hub_id("whisper-base")))


def write_digits_and_encoder(folder):
    """Clips named as FSDD's are, and the default model."""
    (folder / "fsdd").mkdir(exist_ok=True)
    for take, digit in itertools.product((0, 5, 8), range(4)):
        samples = np.random.default_rng(take).uniform(-0.5, 0.5, 2000 + digit)
        soundfile.write(folder / f"fsdd/{digit}_voice_{take}.wav", samples, 8000)
    _write_model(folder / DEFAULT_MODEL, "wav2vec2", "upper")


def _record(folder, number):
    folder.mkdir(exist_ok=True)
    words = [DIGITS[number % 10], DIGITS[(number + 1) % 10]]
    samples = speak(words, Voice(100 + 5 * number, 1.0, 1.0), np.random.default_rng(number))
    soundfile.write(folder / f"{number}.wav", np.resize(samples, 20_000), SAMPLE_RATE)
    (folder / f"{number}.txt").write_text(" ".join(words))
    return {"audio": f"clips/{number}.wav", "text": " ".join(words), "speaker": number // 2}


def _write_model(folder, name, case):
    family = FAMILIES[name]
    tokenizer = CharacterTokenizer.build(["A B CDEFGHIJKLMNOPQRSTUVWXYZ'"], Normalizer(case=case))
    bundle = Bundle(family, family.examples[0], tokenizer, {})
    folder.parent.mkdir(exist_ok=True)
    replace(bundle, parameters=bundle.structure().initialize(0)).save(folder)
