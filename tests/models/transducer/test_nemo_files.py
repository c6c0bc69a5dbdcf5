"""A .nemo file must give the model that the same weights give in a transformers folder."""

import gzip
import tarfile
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from jaxspeech import InputError
from jaxspeech.io.names import lasting_name
from jaxspeech.models.zoo import open_unmerged
from tests.models.transducer.nemo_files import members, nemo_config, nemo_tensors, pack
from tests.models.transducer.oracles import SIZE, save_random, torch
from tests.training.runs import run, toy_command


def assert_same(found, expected, **changes):
    encoder = replace(expected.config.encoder, layer_drop=0.0)
    assert found.config == replace(expected.config, encoder=encoder, **changes)
    assert found.tokenizer.decode(range(SIZE)) == expected.tokenizer.decode(range(SIZE))
    for name, value in expected.parameters.items():
        np.testing.assert_array_equal(found.parameters[name], value, name)


@pytest.mark.parametrize(
    ("kind", "mode", "prefix"), [("tdt", "w", "./"), ("ctc", "w:gz", "./"), ("nemotron", "w", "")]
)
def test_a_file_or_its_folder_gives_the_same_model(kind, mode, prefix, tmp_path, caplog):
    tensors = nemo_tensors(save_random(tmp_path / "folder", kind)[0])
    path = pack(tmp_path / "model.nemo", members(nemo_config(kind), tensors), mode, prefix)
    expected = open_unmerged(str(tmp_path / "folder"))
    assert_same(open_unmerged(str(tmp_path)), expected)
    (tmp_path / "config.yaml").write_text("model: Paraformer")
    assert_same(open_unmerged(path), expected)
    assert "does not use" not in caplog.text


@pytest.fixture(scope="module")
def tdt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tdt")
    return nemo_tensors(save_random(folder, "tdt")[0]), open_unmerged(str(folder))


def test_a_hybrid_with_no_joint_dropout_or_blank_embedding_keeps_its_ctc_head(tdt, tmp_path):
    tensors = {name.replace("joint_net.2", "joint_net.1"): value for name, value in tdt[0].items()}
    tensors["decoder.prediction.embed.weight"] = tensors["decoder.prediction.embed.weight"][:-1]
    head = {"weight": torch.randn(SIZE, 16, 1), "bias": torch.randn(SIZE)}
    tensors |= {f"ctc_decoder.decoder_layers.0.{name}": value for name, value in head.items()}
    config = nemo_config("tdt") | {"target": "nemo.collections.asr.models.EncDecHybridRNNTCTCBPEModel"}
    found = open_unmerged(pack(tmp_path / "model.nemo", members(config, tensors)))
    assert_same(found, tdt[1], ctc_weight=0.3)
    np.testing.assert_array_equal(found.parameters["ctc_head.kernel"], head["weight"][..., 0].T)


@pytest.mark.long
def test_a_run_can_start_from_a_nemo_file(tdt, tmp_path):
    path = pack(tmp_path / "model.nemo", members(nemo_config("tdt"), tdt[0]))
    settings = [
        f"init={path}",
        "model.family=transducer",
        "tokenizer.add_tokens=1",
        "lora.rank=2",
        "train.steps=1",
    ]
    result = run(*toy_command(tmp_path / "data"), *settings, f"output={tmp_path / 'run'}")
    assert result.status == 0, result.err
    name = "encoder.blocks.attention.query.kernel"
    np.testing.assert_array_equal(
        open_unmerged(str(tmp_path / "run")).parameters[name], tdt[1].parameters[name]
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("target", "nemo.collections.asr.models.EncDecMultiTaskModel", "NeMo's 'EncDecMultiTaskModel'"),
        ("decoder._target_", "nemo.StatelessTransducerDecoder", "NeMo's 'StatelessTransducerDecoder'"),
        ("tokenizer.type", "agg", "tokenizer.type is 'agg'"),
        ("tokenizer.model_path", "nemo:other.model", "no file 'other.model'"),
        ("encoder.subsampling", "striding", "subsampling is 'striding'"),
        ("encoder.self_attention_model", "rel_pos_local_attn", "is 'rel_pos_local_attn'"),
        ("encoder.att_context_size", [128, 128], r"att_context_size \[128, 128\]"),
        ("encoder.causal_downsampling", True, "causal_downsampling True"),
        ("encoder.n_layers", 3, "the weights lack encoder.layers.2"),
        ("encoder.d_model", "${encoder.d_model}", r"encoder.d_model is '\$\{encoder.d_model\}'"),
        ("encoder", {}, "encoder.n_layers is missing"),
        ("preprocessor.normalize", "all_features", "normalize is 'all_features'"),
        ("preprocessor.highfreq", 4000, "highfreq is 4000"),
        ("loss", {"loss_name": "multiblank_rnnt"}, "multi-blank"),
    ],
)
def test_other_models_are_refused_by_name(key, value, message, tdt, tmp_path):
    config, (section, _, last) = nemo_config("tdt"), key.rpartition(".")
    (config[section] if section else config)[last] = value
    with pytest.raises(InputError, match=f"model.nemo.*{message}"):
        open_unmerged(pack(tmp_path / "model.nemo", members(config, tdt[0])))


def header(name, kind, size=0):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size = kind, size
    return entry.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "empty file"),
        (lambda whole: whole[: len(whole) // 2], "unexpected end of data"),
        (lambda whole: gzip.compress(whole)[:-999], "ended before"),
        (lambda whole: gzip.compress(bytes(10**7)), "inflates to over 100 times"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda whole: header("long", tarfile.GNUTYPE_LONGNAME, 2**40) + whole, "a header claims"),
        (lambda whole: header("a", tarfile.REGTYPE) * 10_001 + whole, "over 10,000 members"),
        (lambda whole: header("model_config.yaml", tarfile.SYMTYPE), "no file 'model_config.yaml'"),
    ],
)
def test_a_damaged_archive_is_one_line(damage, message, tdt, tmp_path):
    pack(path := tmp_path / "model.nemo", members(nemo_config("tdt"), tdt[0]))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"model.nemo: .*{message}"):
        open_unmerged(str(path))


def test_objects_in_the_weights_or_the_config_are_never_built(tdt, tmp_path):
    files = members(nemo_config("tdt"), tdt[0] | {"extra": Fraction(1, 2)})
    with pytest.raises(InputError, match=r"it needs 'fractions\.Fraction'"):
        open_unmerged(pack(tmp_path / "model.nemo", files))
    files["model_config.yaml"] += b"extra: !!python/object/apply:fractions.Fraction [1, 2]"
    with pytest.raises(InputError, match=r"model_config\.yaml:\d+: not plain YAML"):
        open_unmerged(pack(tmp_path / "model.nemo", files))


def test_an_adapter_can_name_a_base_that_is_a_link_into_the_hubs_cache(tdt, tmp_path):
    (link := tmp_path / "model.nemo").symlink_to(pack(tmp_path / "blob", members(nemo_config("tdt"), tdt[0])))
    assert_same(open_unmerged(lasting_name(str(link))), tdt[1])
