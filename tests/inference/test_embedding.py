"""`embed`, and encoders under a user's own head."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import jaxspeech
from jaxspeech import InputError, Linear, Losses, Padded, Trainable
from jaxspeech.core.parameters import parameters_of
from jaxspeech.io.weights.tensors import read_tensors
from jaxspeech.models.zoo import FAMILIES, Bundle
from tests.inference.tones import TOKENIZER
from tests.training.runs import column

CLIPS = [np.random.default_rng(size).uniform(-0.5, 0.5, size).astype(np.float32) for size in (5000, 12_000)]
EXAMPLES = [
    pytest.param(
        name, config, id=f"{name}-{index}", marks=[] if (name, index) == ("wav2vec2", 1) else pytest.mark.long
    )
    for name, family in FAMILIES.items()
    for index, config in enumerate(family.examples)
]


def saved(folder, name="wav2vec2", config=None):
    bundle = Bundle(FAMILIES[name], config or FAMILIES[name].examples[0], TOKENIZER, {})
    replace(bundle, parameters=bundle.structure().initialize(0)).save(folder)
    return folder


@pytest.mark.parametrize(("name", "config"), EXAMPLES)
def test_a_model_and_its_encoder_give_the_same_states_whatever_the_neighbours(tmp_path, name, config):
    recognizer, encoder = (
        jaxspeech.load(saved(tmp_path / "m", name, config)),
        jaxspeech.load_encoder(tmp_path / "m"),
    )
    together = recognizer.embed(CLIPS, 16000, layers="all")
    assert not any("head" in key or "decoder" in key for key in parameters_of(encoder))
    for clip, states in zip(CLIPS, together, strict=True):
        assert states.shape[::2] == (encoder.layers, encoder.width) and states.dtype == np.float32
        assert abs(states.shape[1] - len(clip) / 16000 / encoder.frame_seconds) < 2.5
    (alone,) = encoder.embed(CLIPS[:1], 16000, layers=[0, -1])
    np.testing.assert_allclose(alone, together[0][[0, -1]], atol=1e-4)
    last = jax.jit(lambda encoder, audio: encoder(audio))(encoder, Padded.from_rows(CLIPS))
    np.testing.assert_allclose(last.values[0, : last.lengths[0]], together[0][-1], atol=1e-4)


def test_a_long_recording_is_embedded_in_pieces_and_a_mistake_is_named(tmp_path):
    recognizer = jaxspeech.load(saved(tmp_path / "m"))
    (states,) = recognizer.embed([np.tile(CLIPS[1], 44)], 16000, layers=1)
    assert states.shape in {(frames, 16) for frames in range(1646, 1651)}
    for layers, message in ((3, "no layer 3, only 0 to 2"), ("first", "should be"), ([], "should be")):
        with pytest.raises(InputError, match=message):
            recognizer.embed(CLIPS, 16000, layers=layers)
    with pytest.raises(InputError, match=r"write embed\(\[audio\]\)"):
        recognizer.embed(CLIPS[0], 16000)


@pytest.mark.long
def test_every_layer_of_wav2vec2_base_is_transformers_in_float64(speech, fully_optimized):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    name, paths = "facebook/wav2vec2-base-960h", sorted((speech / "an4/audio").glob("*/*.flac"))[::150]
    theirs, recognizer = (
        transformers.Wav2Vec2Model.from_pretrained(name).double(),
        jaxspeech.load(name, "f32"),
    )
    worst = np.zeros(2)
    for path, states in zip(paths, recognizer.embed(paths, layers="all"), strict=True):
        samples = torch.tensor(jaxspeech.read_audio(path, 16000)).double()
        samples = (samples - samples.mean()) / (samples.var(unbiased=False) + 1e-7).sqrt()
        with torch.no_grad():
            expected = torch.cat(theirs(samples[None], output_hidden_states=True).hidden_states).numpy()
        others = np.stack([expected, recognizer.embed([path], layers="all")[0]])
        gaps = np.linalg.norm(others - states, axis=(2, 3)) / np.linalg.norm(expected, axis=(1, 2))
        worst = np.maximum(worst, gaps.max(axis=1))
    print(f"{len(paths)} clips: {worst[0]:.1e} from transformers, {worst[1]:.1e} from each clip alone")
    assert (worst < 1e-4).all()


class Classifier(Trainable):
    def __init__(self, encoder):
        self.encoder, self.head = encoder, Linear(encoder.width, 2)

    def __call__(self, audio, keys=None):
        return self.head(self.encoder(audio, keys).mean()[:, 0])

    def loss(self, batch, keys=None):
        logits = self(batch.values["audio"], keys)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.values["label"])
        return Losses({"label": batch.term(losses)})


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        pytest.param({"lora.rank": 2}, None, marks=pytest.mark.slow),
        pytest.param({"train.freeze": ["encoder"]}, False, marks=pytest.mark.long),
        pytest.param({}, True, marks=pytest.mark.long),
    ],
    ids=["lora", "frozen", "whole"],
)
def test_an_encoder_trains_under_a_head_resumes_and_restores(tmp_path, settings, changed):
    model = Classifier(jaxspeech.load_encoder(saved(tmp_path / "m")))
    pitches = [np.sin(np.arange(1500 + 40 * size) * (0.1, 0.9)[size % 2]) for size in range(8)]
    data = [{"audio": audio, "label": index % 2} for index, audio in enumerate(pitches)]
    settings = settings | {"output": tmp_path / "run", "train.steps": 20, "train.save_every": 10}
    settings |= {"optimizer.learning_rate": 0.02, "summaries.preset": "none", "train.peak_tflops": 1}
    fitted, losses = jaxspeech.fit(model, data, settings), column(tmp_path / "run")
    assert losses[-1] < losses[0] / 2
    shutil.rmtree(tmp_path / "run/checkpoints/20")
    jaxspeech.fit(model, data, settings)
    assert column(tmp_path / "run") == losses
    before, after = parameters_of(model), parameters_of(fitted.model)
    restored = parameters_of(jaxspeech.restore(model, tmp_path / "run"))
    assert restored.keys() == after.keys() and all((restored[name] == after[name]).all() for name in after)
    name = "encoder.network.blocks.attention.query.kernel"
    assert (before[name] != after[name]).any() == bool(changed)
    if changed is None:
        stored = read_tensors(tmp_path / "run/model/adapter.safetensors")
        assert all(".lora." in name or name.startswith("head.") for name in stored)
        other = Classifier(
            jaxspeech.load_encoder(saved(tmp_path / "o", config=FAMILIES["wav2vec2"].examples[1]))
        )
        with pytest.raises(InputError, match="the model's pretrained part, which has changed"):
            jaxspeech.restore(other, tmp_path / "run")
