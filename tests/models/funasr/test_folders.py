import json
import math
import os
from dataclasses import astuple, replace

import numpy as np
import pytest
import soundfile

from jaxspeech import InputError, Padded, load
from jaxspeech.core.parameters import Structure
from jaxspeech.models.paraformer.config import TimestampsConfig
from jaxspeech.models.paraformer.predictor import token_steps
from jaxspeech.models.zoo import open_model
from jaxspeech.text.pieces import funasr_tokenizer
from tests.models.funasr.folders import LARGE, PARAFORMER, TOKENS, build, changed, save
from tests.training.runs import column, run

torch = pytest.importorskip("torch")
funasr = pytest.importorskip("funasr")


@pytest.fixture(scope="module")
def state():
    return build(PARAFORMER).state_dict()


def test_a_training_checkpoint_under_other_file_names_is_the_same_model(state, tmp_path):
    expected = open_model(str(save(tmp_path / "plain", PARAFORMER, state)))
    nested = {
        "state_dict": {f"module.{name}": each for name, each in state.items()},
        "optimizer": {"step": torch.ones(1)},
    }
    folder = save(tmp_path / "other", PARAFORMER, nested)
    (folder / "model.pt").rename(folder / "best.pb")
    (folder / "tokens.json").unlink()
    (folder / "tokens.txt").write_bytes("\r\n".join([*TOKENS, ""]).encode("utf-8-sig"))
    (folder / "configuration.json").write_text(json.dumps({"file_path_metas": {"init_param": "best.pb"}}))
    found = open_model(str(folder))
    assert (found.config, found.tokenizer) == (expected.config, expected.tokenizer)
    np.testing.assert_equal(
        *(
            {name: np.asarray(each) for name, each in bundle.parameters.items()}
            for bundle in (found, expected)
        )
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "SenseVoiceSmall"}, "holds FunASR's 'SenseVoiceSmall' class"),
        ({"model": "SeacoParaformer"}, "config.yaml: seaco_decoder is None, and only ParaformerSANMDecoder"),
        ({"model_conf": {"eos": 99}}, "config.yaml: sos and eos must be among the 15 tokens"),
        ({"encoder": "EBranchformerEncoder"}, "config.yaml: encoder is 'EBranchformerEncoder', and only"),
        ({"encoder_conf": {"normalize_before": False}}, "encoder_conf.normalize_before is False"),
        ({"decoder_conf": {"lora_list": ["q"]}}, "decoder_conf.lora_list is not supported"),
        ({"encoder_conf": {"num_blocks": "many"}}, "num_blocks is 'many', not a number"),
        ({"encoder_conf": {"num_blocks": 4}}, "model.pt: lacks encoder.encoders.2."),
        ({"encoder_conf": {"num_blocks": 2}}, "model.pt: the config has no place for encoder.encoders.1."),
        ({"encoder_conf": {"linear_units": 8}}, "but the settings and vocabulary need"),
    ],
)
def test_what_cannot_be_run_as_funasr_would_is_refused(state, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        open_model(str(save(tmp_path, changed(PARAFORMER, **changes), state)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("am.mvn", "<AddShift> [ 1 2 ]", "am.mvn: <AddShift> needs 140 finite numbers, and has 2"),
        ("tokens.json", '{"a": 1}', "tokens.json: expected a JSON list"),
        ("config.yaml", "model: !!python/name:os.getcwd", "config.yaml:1: not plain YAML"),
        ("configuration.json", '{"file_path_metas": {"config": "../a"}}', "not a file in this folder"),
    ],
)
def test_a_damaged_file_is_named(state, tmp_path, name, content, message):
    (save(tmp_path, PARAFORMER, state) / name).write_text(content)
    with pytest.raises(InputError, match=message):
        open_model(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "section", "key"),
    [("am.mvn", "frontend_conf", "cmvn_file"), ("seg_dict", "tokenizer_conf", "seg_dict_file")],
)
def test_a_missing_file_that_the_config_names_is_refused(state, tmp_path, name, section, key):
    (save(tmp_path, changed(PARAFORMER, **{section: {key: f"/elsewhere/{name}"}}), state) / name).unlink()
    with pytest.raises(InputError, match=f"{name}: is missing"):
        open_model(str(tmp_path))


@pytest.mark.parametrize(("widths", "widest"), [([0, 12], 11), ([0, 1], 0)])
def test_augmentation_and_a_causal_shift_carry_over(state, tmp_path, caplog, widths, widest):
    masks = {
        "freq_mask_width_range": [0, 30],
        "num_freq_mask": 1,
        "time_mask_width_range": widths,
        "num_time_mask": 1,
    }
    config = changed(
        PARAFORMER, specaug="SpecAugLFR", specaug_conf=(masks,), decoder_conf={"sanm_shift": None}
    )
    del config["decoder_conf"]["sanm_shfit"]
    (save(tmp_path, config, state) / "am.mvn").unlink()
    found = open_model(str(tmp_path)).config
    assert (astuple(found.spec_augment), found.decoder.shift) == ((1, 29, 1, widest, 1.0), 2)
    assert "has no am.mvn" in caplog.text


def test_code_in_the_weights_is_not_run(tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="only plain tensors"):
        open_model(str(save(tmp_path, PARAFORMER, {"weight": Code()})))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "more",
    [
        pytest.param([], marks=pytest.mark.long),
        pytest.param(
            ["tokenizer.kind=characters", "model.timestamps.enabled=true", "train.steps=300"],
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_folder_is_fine_tuned_with_a_part_that_it_lacks(state, tmp_path, more):
    folder, output = save(tmp_path / "funasr", PARAFORMER, state), tmp_path / "run"
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 15000), 16000)
    (tmp_path / "a.jsonl").write_text((json.dumps({"audio": "a.wav", "text": "我用iphone打"}) + "\n") * 4)
    settings = [
        f"init={folder}",
        f"data.train={tmp_path / 'a.jsonl'}",
        "model.hotwords.enabled=true",
        "data.speeds=1",
        "train.steps=80",
    ]
    settings += [
        "optimizer.learning_rate=1e-2",
        "optimizer.warmup_steps=0",
        "optimizer.schedule=linear",
        f"output={output}",
    ]
    result = run("train", "paraformer_large_finetune", *settings, *more)
    added = "hotwords, timestamps" if more else "hotwords"
    assert result.status == 0 and f"has no {added}: starting from random values" in result.err, result.err
    assert column(output)[-1] < column(output)[0] / 4
    assert (open_model(str(output)).config.end_token is None) == bool(more)
    assert (
        run("transcribe", tmp_path / "a.wav", "--model", output, "--hotwords", "iphone").out
        == "我用iphone打\n"
    )


def test_text_is_joined_as_funasr_joins_it():
    tokenizer, generator = funasr_tokenizer(tuple(TOKENS), 0, ""), np.random.default_rng(0)
    words = [[token] for token in (*"我用打", "the", "phone")] + [["i@@", "phone"], ["the", "u", "s", "a"]]
    for _ in range(200):
        tokens = [token for index in generator.integers(len(words), size=5) for token in words[index]]
        expected, _ = funasr.utils.postprocess_utils.sentence_postprocess(tokens)
        assert tokenizer.decode(map(TOKENS.index, tokens)) == expected


def test_bicif_times_are_funasrs():
    generator = np.random.default_rng(0)
    for _ in range(30):
        alphas = (generator.random(80) ** 3).astype(np.float32)
        _, expected = funasr.utils.timestamp_tools.ts_prediction_lfr6_standard(
            torch.tensor(alphas), torch.zeros(80), list("abcde")
        )
        starts, ends = token_steps(
            TimestampsConfig(), Padded.from_rows([alphas], 90), np.array([5], np.int32), 7
        )
        np.testing.assert_allclose(20 * np.stack([starts[0, :5], ends[0, :5]], axis=1), expected, atol=1.01)


@pytest.mark.long
def test_a_folder_of_paraformer_larges_size_loads_and_transcribes(speech, tmp_path):
    tokens = [*TOKENS[:3], *(chr(0x4E00 + index) for index in range(8401))]
    save(tmp_path, LARGE, build(LARGE, tokens, noise=0).state_dict(), tokens)
    recognizer = load(tmp_path)
    assert (
        sum(each.size for name, each in recognizer.parameters.items() if "frontend" not in name)
        == 220_084_533
    )
    assert recognizer.transcribe([speech / "an4/audio/ftmj/an211-ftmj-b.flac"])[0].words


def test_the_large_config_has_the_released_models_size(state, tmp_path):
    small = open_model(str(save(tmp_path, PARAFORMER, state)))
    config = replace(
        small.config,
        fbank=replace(small.config.fbank, bins=80),
        encoder=replace(small.config.encoder, width=512, layers=50, hidden=2048, taps=11),
        decoder=replace(small.config.decoder, layers=16, hidden=2048, taps=11),
    )
    structure = Structure(small.family.model(config, 8404, 0))
    assert sum(math.prod(structure.shapes[name]) for name in structure.trainable()) == 220_084_533
