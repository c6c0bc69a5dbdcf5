"""Parakeet and Nemotron folders against transformers, on small random models."""

import json

import jax
import numpy as np
import pytest

from jaxspeech import Batch, InputError, Padded
from jaxspeech.io.weights.tensors import read_tensors, write_tensors
from jaxspeech.models.zoo import open_model, open_unmerged
from jaxspeech.nn.chunks import Chunks
from tests.models.transducer.oracles import BLANK, CLIPS, SIZE, features, greedy_steps, save_random, torch


def rows(padded):
    return [np.asarray(row[:length]) for row, length in zip(padded.values, padded.lengths, strict=True)]


@pytest.mark.parametrize(
    "kind",
    [
        "tdt",
        pytest.param("nemotron", marks=pytest.mark.slow),
        pytest.param("ctc", marks=pytest.mark.slow),
        pytest.param("rnnt", marks=pytest.mark.long),
    ],
)
@torch.no_grad()
def test_features_states_logits_and_tokens_match_each_clip_run_alone(kind, tmp_path):
    oracle, extractor = save_random(tmp_path, kind)
    bundle = open_model(str(tmp_path))
    structure = bundle.structure()

    def forward(parameters, audio):
        model = structure.bind(parameters)
        return (
            model.frontend(audio, None),
            model.encode(audio, None),
            model(audio),
            model.decode(audio).tokens,
        )

    found = map(rows, jax.device_get(jax.jit(forward)(bundle.parameters, Padded.from_rows(CLIPS))))
    start, steps = {} if kind == "ctc" else {"decoder_input_ids": torch.tensor([[BLANK]])}, []
    for clip, mels, states, logits, tokens in zip(CLIPS, *found, strict=True):
        inputs = features(extractor, clip)
        encoded = oracle.encoder(**inputs)
        frames = int(encoded.attention_mask.sum())
        np.testing.assert_allclose(mels, inputs.input_features[0, : inputs.attention_mask.sum()], atol=1e-3)
        np.testing.assert_allclose(states, encoded.last_hidden_state[0, :frames], atol=3e-4)
        np.testing.assert_allclose(logits, oracle(**inputs, **start).logits[0, :frames, :SIZE], atol=3e-4)
        steps += (own := greedy_steps(oracle, inputs))
        assert tokens.tolist() == [token for token in own if token != BLANK]
    assert len(set(steps)) > 3 and BLANK in steps


@pytest.mark.long
@pytest.mark.parametrize("kind", ["tdt", "ctc"])
@torch.no_grad()
def test_the_loss_matches(kind, tmp_path):
    oracle, extractor = save_random(tmp_path, kind)
    bundle, labels = open_model(str(tmp_path)), [3, 5, 5, 9]
    structure = bundle.structure()
    batch = Batch(Padded.from_rows(CLIPS[:1]), Padded.from_rows([np.int32(labels)]), np.arange(1))
    term = jax.jit(lambda weights: structure.bind(weights).loss(batch).terms[kind])(bundle.parameters)
    more = {"decoder_input_ids": torch.tensor([[BLANK, *labels]]), "sigma": 0.02} if kind == "tdt" else {}
    expected = oracle(**features(extractor, CLIPS[0]), labels=torch.tensor([labels]), **more).loss
    np.testing.assert_allclose(term.total / term.count, expected, rtol=1e-4)


def edit(path, change):
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config", lambda c: c.update(hidden_act="tanh"), "hidden_act is 'tanh', but it should be 'relu'"),
        ("config", lambda c: c["encoder_config"].update(subsampling_conv_stride=3), "conv_stride is 3"),
        ("config", lambda c: c.update(encoder_config=[]), "encoder_config is"),
        ("config", lambda c: c.update(num_decoder_layers=3), "lack decoder.lstm.weight_ih_l2"),
        ("config", lambda c: c.update(durations=[0, 1, 2]), "head.* is .*, but the settings and vocabulary"),
        ("preprocessor_config", lambda c: c.update(n_fft=1024), "n_fft is 1024, but only 512"),
        ("preprocessor_config", lambda c: c.update(feature_size=80), "num_mel_bins is 16"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(file, change, message, tmp_path):
    save_random(tmp_path, "tdt")
    edit(tmp_path / f"{file}.json", change)
    with pytest.raises(InputError, match=message):
        open_unmerged(str(tmp_path))


def test_only_tensors_that_are_really_unused_are_named(tmp_path, caplog):
    save_random(tmp_path, "ctc")
    open_unmerged(str(tmp_path))
    assert "does not use" not in caplog.text
    path = tmp_path / "model.safetensors"
    write_tensors(path, read_tensors(path) | {"prompt.weight": np.ones(2, np.float32)})
    open_unmerged(str(tmp_path))
    assert "does not use: prompt.weight\n" in caplog.text


def test_the_lookahead_of_nemotrons_processor_overrides_the_models(tmp_path):
    save_random(tmp_path, "nemotron")
    assert open_unmerged(str(tmp_path)).config.streaming == Chunks(True, 3, 6)
    (tmp_path / "processor_config.json").write_text('{"default_num_lookahead_tokens": 0}')
    assert open_unmerged(str(tmp_path)).config.streaming == Chunks(True, 1, 6)
