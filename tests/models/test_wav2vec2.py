"""wav2vec2 against transformers: small random models of both forms, and the released base model."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech import Batch, InputError, Padded
from jaxspeech.data.audio import read_audio
from jaxspeech.data.manifest import read_manifest
from jaxspeech.io.weights.tensors import read_tensors, write_tensors
from jaxspeech.models.wav2vec2.weights import export_transformers, import_transformers
from jaxspeech.models.zoo import Bundle, open_model, open_unmerged
from jaxspeech.training.speech.config import Config, TokenizerConfig
from jaxspeech.training.speech.parameters import first_parameters
from jaxspeech.training.speech.start import find_start
from jaxspeech.training.speech.vocabulary import choose_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

RELEASED = "facebook/wav2vec2-base-960h"
LARGE = {
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
    "conv_bias": True,
    "num_conv_pos_embeddings": 7,
}
VOCABULARY = {"A": 0, "B": 1, "|": 2, "C": 3, "<unk>": 4, "<pad>": 5}


def save_random(folder, kind=transformers.Wav2Vec2ForCTC, **changes):
    settings = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    settings |= {"conv_dim": [6] * 7, "num_conv_pos_embeddings": 12, "num_conv_pos_embedding_groups": 4}
    torch.manual_seed(0)
    model = kind(transformers.Wav2Vec2Config(vocab_size=6, **settings | {"pad_token_id": 5} | changes)).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(VOCABULARY))
    return model


def standardized(clip):
    return torch.tensor(transformers.Wav2Vec2FeatureExtractor()(clip, sampling_rate=16000).input_values[0])[
        None
    ]


@pytest.mark.parametrize("form", [{}, LARGE], ids=["base", "large"])
def test_logits_loss_and_every_gradient_match_each_clip_run_alone(tmp_path, form):
    oracle = save_random(tmp_path, **form)
    generator = np.random.default_rng(0)
    clips = [0.1 * generator.standard_normal(size, np.float32) + 0.02 for size in (24_321, 9000)]
    labels = [np.array(row, np.int32) for row in ([0, 0, 2, 1], [3])]
    alone = [
        oracle(standardized(clip), labels=torch.tensor(ids)[None])
        for clip, ids in zip(clips, labels, strict=True)
    ]
    sum(output.loss for output in alone).backward()
    bundle = open_model(str(tmp_path))
    structure, batch = (
        bundle.structure(),
        Batch(Padded.from_rows(clips, 26_000), Padded.from_rows(labels), np.arange(2)),
    )

    def total(parameters):
        model = structure.bind(parameters)
        return model.loss(batch).terms["ctc"].total, model(batch.audio)

    (loss, logits), gradients = jax.jit(jax.value_and_grad(total, has_aux=True))(bundle.parameters)
    for row, output in enumerate(alone):
        np.testing.assert_allclose(
            logits.values[row, : logits.lengths[row]], output.logits[0].detach(), atol=1e-4
        )
    assert loss == pytest.approx(sum(output.loss.item() for output in alone), rel=1e-5)
    # Saved as weights, the oracle's gradients come through the mapping that the logits just proved.
    for parameter in oracle.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    oracle.save_pretrained(tmp_path)
    for name, expected in import_transformers(tmp_path).parameters.items():
        np.testing.assert_allclose(
            gradients[name], expected, atol=1e-4 + 1e-3 * abs(expected).max(), err_msg=name
        )


def test_a_pytorch_file_with_the_old_weight_norm_names_gives_the_same_weights(tmp_path):
    tensors = save_random(tmp_path).state_dict()
    expected = open_model(str(tmp_path)).parameters
    (tmp_path / "model.safetensors").unlink()
    old = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor
        for name, tensor in tensors.items()
    }
    assert old.keys() != tensors.keys()
    for spelling in (tensors, old):
        torch.save(spelling, tmp_path / "pytorch_model.bin")
        jax.tree.map(np.testing.assert_array_equal, open_model(str(tmp_path)).parameters, expected)


def test_missing_unused_and_misshapen_tensors_are_named(tmp_path, caplog):
    save_random(tmp_path)
    path, name = tmp_path / "model.safetensors", "wav2vec2.encoder.layers.1.attention.k_proj.bias"
    tensors = read_tensors(path)
    write_tensors(path, tensors | {"extra.weight": np.zeros(1, np.float32)})
    open_model(str(tmp_path))
    assert "does not use: extra.weight" in caplog.text
    write_tensors(path, tensors | {"lm_head.bias": np.zeros(3, np.float32)})
    with pytest.raises(InputError, match=r"head.bias is \(3,\)"):
        open_model(str(tmp_path))
    write_tensors(path, tensors | {name: np.zeros(3, np.float32)})
    with pytest.raises(InputError, match="do not fit"):
        open_model(str(tmp_path))
    del tensors[name]
    write_tensors(path, tensors)
    with pytest.raises(InputError, match=r"lack encoder\.layers\.1\.attention\.k_proj\.bias"):
        open_model(str(tmp_path))


def test_a_head_without_its_vocabulary_is_not_thrown_away(tmp_path):
    save_random(tmp_path)
    (tmp_path / "vocab.json").unlink()
    with pytest.raises(InputError, match=r"no vocab\.json"):
        find_start(Config(init=str(tmp_path)))


def test_a_setting_that_the_weights_depend_on_cannot_be_changed(tmp_path):
    save_random(tmp_path)
    assert find_start(Config(init=str(tmp_path), model={"dropout": "0.3"})).model_config.dropout == 0.3
    with pytest.raises(InputError, match=r"model\.sample_rate is 16000"):
        find_start(Config(init=str(tmp_path), model={"sample_rate": "8000"}))


def start_from(folder, texts, kind):
    config = Config(init=str(folder))
    start = find_start(config)
    tokenizer = choose_tokenizer(TokenizerConfig(kind), start, texts)
    structure = Bundle(start.family, start.model_config, tokenizer, {}).structure()
    return tokenizer, first_parameters(structure, start, tokenizer, [], config)


def test_a_new_vocabulary_keeps_the_rows_of_known_tokens_and_of_the_blank(tmp_path, caplog):
    caplog.set_level("INFO", "jaxspeech")
    old = save_random(tmp_path).lm_head.weight.detach().numpy()
    tokenizer, parameters = start_from(tmp_path, ["ca ñb"], "characters")
    assert tokenizer.tokens == ("<pad>", "|", "a", "b", "c", "ñ")
    np.testing.assert_array_equal(parameters["head.kernel"].T[:5], old[[5, 2, 0, 1, 3]])
    assert not np.isin(parameters["head.kernel"][:, 5], old).any()
    assert "1 get new ones: ñ" in caplog.text


@pytest.mark.parametrize("name", ["<s>", "<blank>"])
def test_a_blank_that_is_not_the_pad_token_is_decoded_fine_tuned_and_exported_as_the_blank(tmp_path, name):
    old = save_random(tmp_path, pad_token_id=0).lm_head.weight.detach().numpy()
    (tmp_path / "vocab.json").write_text(json.dumps({name: 0, "<pad>": 1, "|": 2, "A": 3, "B": 4, "C": 5}))
    bundle = open_unmerged(str(tmp_path))
    assert bundle.structure().model.blank == 0
    tokenizer, parameters = start_from(tmp_path, ["ab"], "characters")
    np.testing.assert_array_equal(parameters["head.kernel"].T, old[[0, 2, 3, 4]])
    assert tokenizer.blank == 0
    (copy := tmp_path / "export").mkdir()
    export_transformers(copy, bundle.config, bundle.tokenizer, bundle.parameters)
    assert transformers.AutoConfig.from_pretrained(copy).pad_token_id == 0
    assert transformers.AutoTokenizer.from_pretrained(copy).decode([0, 3, 3, 0, 3, 2, 4, 0]) == "AA B"


def test_a_run_that_began_with_another_blank_gets_the_same_rows_again(tmp_path):
    old = save_random(tmp_path).lm_head.weight.detach().numpy()
    start = find_start(config := Config(init=str(tmp_path)))
    saved = replace(start.pretrained.tokenizer, blank=4)
    structure = Bundle(start.family, start.model_config, saved, {}).structure()
    np.testing.assert_array_equal(first_parameters(structure, start, saved, [], config)["head.kernel"].T, old)


def test_an_encoder_without_a_head_can_be_fine_tuned_but_not_used(tmp_path):
    save_random(tmp_path, transformers.Wav2Vec2ForPreTraining)
    with pytest.raises(InputError, match="no CTC head"):
        jaxspeech.load(tmp_path)
    tokenizer, parameters = start_from(tmp_path, ["xyz"], "auto")
    assert parameters["head.kernel"].shape == (16, len(tokenizer)) == (16, 5)


@pytest.fixture(scope="module")
def recordings(speech):
    return read_manifest(speech / "an4/test.jsonl").utterances


@pytest.mark.slow
def test_the_released_model_gives_transformers_logits_and_text_in_a_padded_batch(
    speech, recordings, fully_optimized
):
    paths = [recordings[2].audio, recordings[40].audio, speech / "fsdd/audio/george/0_george_1.flac"]
    clips = [read_audio(path, 16000) for path in paths]
    oracle, tokenizer = (
        transformers.Wav2Vec2ForCTC.from_pretrained(RELEASED),
        transformers.AutoTokenizer.from_pretrained(RELEASED),
    )
    with torch.inference_mode():
        texts = [tokenizer.decode(oracle(standardized(clip)).logits[0].argmax(-1)) for clip in clips]
        # In float32 the oracle is itself 2.4e-3 from these on the first clip: see docs/results.md.
        expected = [oracle.double()(standardized(clip).double()).logits[0] for clip in clips]
    recognizer = jaxspeech.load(RELEASED, "f32")
    logits = jax.jit(recognizer.apply)(recognizer.parameters, Padded.from_rows(clips))
    for row, alone in enumerate(expected):
        np.testing.assert_allclose(logits.values[row, : logits.lengths[row]], alone, rtol=0, atol=1e-3)
    assert [result.text for result in recognizer.transcribe(paths)] == texts


@pytest.mark.parametrize(
    ("half", "agreement", "seconds"),
    [
        pytest.param("f16", 0.995, 10, marks=pytest.mark.slow),
        pytest.param("f16", 0.995, 30, marks=pytest.mark.long),
        pytest.param("bf16", 0.99, 30, marks=pytest.mark.long),
    ],
)
def test_more_samples_than_float16_can_count_stay_near_float32_in_half_precision(
    recordings, fully_optimized, half, agreement, seconds
):
    joined = np.concatenate([read_audio(row.audio, 16000) for row in recordings[:16]])
    audio = Padded.from_rows([joined[: 16_000 * seconds], joined[:70_000]])
    assert audio.lengths[0] == 16_000 * seconds
    best = {}
    for precision in ("f32", half):
        recognizer = jaxspeech.load(RELEASED, precision)
        logits = jax.jit(recognizer.apply)(recognizer.parameters, audio)
        assert logits.lengths.tolist() == [50 * seconds - 1, 218]
        assert np.isfinite(logits.values).all()
        best[precision] = logits.values.argmax(axis=-1)[logits.mask]
    assert (best[half] == best["f32"]).mean() > agreement
