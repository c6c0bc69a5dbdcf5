"""`python -m tests.formats.write_fixtures` adds the archives that the present format versions lack.

It never replaces one, as each stands for what users of its time have on their disks.
"""

import contextlib
import io
import json
import shutil
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import soundfile

import jaxspeech
from jaxspeech.cli import main
from jaxspeech.inference import labelling
from jaxspeech.io.weights import adapter
from jaxspeech.io.weights.tensors import read_metadata, read_tensors, write_tensors
from jaxspeech.models import zoo
from jaxspeech.text import stored_lm, vocabulary
from jaxspeech.text.lexicon import Entry
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.parakeet_vocabulary import from_nemo
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from jaxspeech.training import folder, scores
from jaxspeech.training.custom import store
from jaxspeech.training.monitor import notes
from jaxspeech.training.speech import inventory
from tests.formats.own_model import EXAMPLES, Sums
from tests.models.examples import RELATIVES
from tests.models.whisper.small import TOKENIZER as BYTE_PAIRS
from tests.text.subword_models import nemo_model

HERE = Path(__file__).resolve().parent
_STEPS = {"train.steps": 8, "train.save_every": 4}
_SPEECH = ["train", "demo", "data.batch_seconds=8", "data.buckets=1"]
_SPEECH += [f"{key}={value}" for key, value in _STEPS.items()]
_TINY = ["fbank.bins=12", "subsampling_channels=2", "width=8", "layers=1", "hidden=8", "convolution_taps=3"]


def logits(bundle):
    structure, time = bundle.structure(), np.arange(9000, dtype=np.float32)
    noise = 0.1 * np.sin(time**2 % 977)
    forward = jax.jit(lambda parameters, audio: structure.bind(parameters)(audio).values[0])
    return np.asarray(forward(bundle.parameters, jaxspeech.Padded.from_rows([noise])))


def speech_run():
    settings = [f"model.{each}" for each in _TINY] + ["tokenizer.size=32", "lm.order=2"]
    assert main([*_SPEECH, *settings, "output=run"]) == 0


def speech_adapter():
    with tarfile.open(max(HERE.glob("run-*.tar.xz"))) as archive:
        archive.extractall("earlier", filter="data")
    Path("earlier/run/model").rename("base")
    shutil.rmtree("earlier")
    settings = [f"model.{each}" for each in _TINY] + ["tokenizer.kind=auto", "lora.rank=2"]
    assert main([*_SPEECH, *settings, "init=base", "output=run"]) == 0


def own_runs():
    for more in ({"output": "run"}, {"output": "adapted", "init": "run/model", "lora.rank": 2}):
        jaxspeech.fit(Sums(), EXAMPLES, _STEPS | {"data.batch_rows": 4} | more, valid=EXAMPLES)


def models():
    kinds = [kind.build(["ab c", "我用"], Normalizer()) for kind in (CharacterTokenizer, PieceTokenizer)]
    for family in zoo.FAMILIES.keys() - {"transducer", "whisper"}:
        _examples(zoo.FAMILIES[family], kinds, "ab c")


def transducers():
    text = "The 1st bad cab, Be calm?"
    entries = [Entry(word, (word[0], word[-1])) for word in text.split()]
    phones = PhoneTokenizer.build(entries, Normalizer(), False, False)
    _examples(
        zoo.FAMILIES["transducer"], [*map(from_nemo, map(nemo_model, ("bpe", "unigram"))), phones], text
    )


def whisper():
    _examples(zoo.FAMILIES["whisper"], [BYTE_PAIRS], "The thé, 中?")


def wav2vec2_variants():
    configs = tuple(RELATIVES[name][1] for name in ("hubert", "wavlm", "mms"))
    text = "tʰ ã | S s."
    _examples(replace(zoo.FAMILIES["wav2vec2"], examples=configs), [PhonemeTokenizer.build([text])], text)


def labels():
    Path("clips").mkdir()
    soundfile.write("clips/a.wav", np.sin(np.arange(800)) / 2, 8000)
    _examples(zoo.FAMILIES["tdnn_lstm"], [CharacterTokenizer.build(["ab c"], Normalizer())], "")
    assert main(["label", "clips", "--model", "tdnn_lstm0", "--output", "labels"]) == 0
    for path in {*Path().glob("tdnn_lstm*")} - {Path("tdnn_lstm0")}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _examples(family, tokenizers, text):
    """Saves a family's examples, with the logits that they gave and their ids for `text`."""
    for index, config in enumerate(family.examples):
        name, generator = f"{family.name}{index}", np.random.default_rng(0)
        bundle = zoo.Bundle(family, config, tokenizers[index % len(tokenizers)], {})
        for key, value in bundle.structure().initialize(0).items():  # few values, so that they compress
            nudge = generator.integers(-1, 2, value.shape)
            bundle.parameters[key] = np.float32(np.round(8 * np.asarray(value)) + nudge) / 8
        bundle.save(Path(name))
        np.save(f"{name}.npy", logits(bundle))
        Path(f"{name}.json").write_text(json.dumps({"text": text, "ids": bundle.tokenizer.encode(text)}))


def _versions(*modules):
    return ".".join(str(module.FORMAT_VERSION) for module in modules)


def _without_this_machine(root):
    for name in ("tensorboard", "synthetic-digits"):
        for path in list(root.glob(f"*/{name}")):
            shutil.rmtree(path)
    for path in [*root.glob("*/lineage.json"), *root.glob("*/.lock")]:
        path.unlink()
    for path in [*root.glob("*/*.json"), *root.glob("*/*.yaml")]:
        path.write_text(path.read_text().replace(f"{root}/", ""))
    for path in root.rglob(adapter.ADAPTER_FILE):
        metadata = {key: text.replace(f"{root}/", "") for key, text in read_metadata(path).items()}
        write_tensors(path, read_tensors(path), metadata)


def _anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write_missing():
    writers = {
        f"run-version-{_versions(folder, scores, stored_lm, notes, inventory)}": speech_run,
        f"adapter-version-{_versions(adapter, folder)}": speech_adapter,
        f"own-version-{_versions(store, adapter, folder)}": own_runs,
        f"models-version-{_versions(zoo, vocabulary)}": models,
        f"transducers-version-{_versions(zoo, vocabulary)}": transducers,
        f"whisper-version-{_versions(zoo, vocabulary)}": whisper,
        f"wav2vec2-version-{_versions(zoo, vocabulary)}": wav2vec2_variants,
        f"labels-version-{_versions(labelling)}": labels,
    }
    for name, write in writers.items():
        if (target := HERE / f"{name}.tar.xz").exists():
            continue
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            write()
            _without_this_machine(root := Path.cwd())
            with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:xz") as archive:
                for path in sorted(root.iterdir()):
                    archive.add(path.name, filter=_anonymous)
        target.write_bytes(content.getvalue())


if __name__ == "__main__":
    write_missing()
