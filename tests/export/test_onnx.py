"""Exported ONNX folders, in onnxruntime and in sherpa-onnx."""

import json
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks.exports import greedy_text, in_sherpa_onnx, onnx_program, sherpa_recognizer
from jaxspeech.data.formants import DIGITS
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.ops.fbank import Fbank
from jaxspeech.ops.low_frame_rate import LowFrameRate
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer
from tests.export.sources import CLIP, SEARCHED, outputs, random_bundle
from tests.models.examples import EXAMPLES, VARIANTS, WITH_MMI, small_variant
from tests.training.runs import TOY, ToyConfig, run

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytest.importorskip("sherpa_onnx")

LETTERS = CharacterTokenizer.build([*DIGITS, "a b"], Normalizer())
SUBWORDS = SentencePieceTokenizer.build(DIGITS, Normalizer(), 24)
CHINESE = PieceTokenizer.build(["我用打电话"], Normalizer())
WAV2VEC2 = EXAMPLES["wav2vec20"]
PARAFORMER = small_variant("paraformer")[1]
AS_IN_FUNASR = replace(
    PARAFORMER,
    fbank=Fbank(window="hamming"),
    lfr=LowFrameRate(7, 6),
    cmvn="global",
    encoder=replace(PARAFORMER.encoder, kind="sanm"),
)
SAMPLES = CLIP.astype(np.float32)


def export(bundle, folder, *flags):
    bundle.save(folder / "source")
    return run("export", folder / "source", "--format", "onnx", *flags, "-o", folder / "onnx")


def speaking_bundle(family, config, tokenizer):
    """It writes no token that spells nothing, as sherpa-onnx would print its name."""
    bundle = random_bundle(family, config, tokenizer)
    silent = [token for token in range(len(tokenizer)) if not tokenizer.spelling(token)]
    for name, value in bundle.parameters.items():
        if name.endswith("head.bias"):
            value[silent] -= 100
        elif name.endswith("head.kernel"):
            value *= 5
    return bundle


def case(family, config, tokenizer, loader, *marks):
    name = f"{family.name}-{tokenizer.kind}-{loader}"
    return pytest.param(family, config, tokenizer, loader, id=name, marks=marks)


@pytest.mark.parametrize(
    ("family", "config", "tokenizer", "loader"),
    [
        case(*WAV2VEC2, LETTERS, "omnilingual_asr_ctc"),
        case(*EXAMPLES["conformer0"], SUBWORDS, "fire_red_asr_ctc", pytest.mark.slow),
        case(FAMILIES["paraformer"], PARAFORMER, SUBWORDS, "fire_red_asr_ctc", pytest.mark.slow),
        case(FAMILIES["paraformer"], AS_IN_FUNASR, SUBWORDS, "paraformer", pytest.mark.slow),
        case(FAMILIES["paraformer"], AS_IN_FUNASR, CHINESE, "paraformer", pytest.mark.long),
        case(FAMILIES["paraformer"], AS_IN_FUNASR, LETTERS, "paraformer", pytest.mark.long),
        case(*EXAMPLES["tdnn_lstm0"], LETTERS, "fire_red_asr_ctc", pytest.mark.long),
    ],
)
def test_both_runtimes_give_our_text_alone_and_in_a_batch(family, config, tokenizer, loader, tmp_path):
    bundle, folder = speaking_bundle(family, config, tokenizer), tmp_path / "onnx"
    assert export(bundle, tmp_path).status == 0
    assert json.loads((folder / "export.json").read_text())["sherpa_onnx"]["loader"] == loader
    for path in folder.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
    text = outputs(bundle)[1]
    assert len(set(text)) > 1

    batch = np.full((4, len(SAMPLES) + 999), np.nan, np.float32)
    batch[:, : len(SAMPLES)] = SAMPLES
    scores, lengths = onnx_program(folder)(batch, np.array([9000, len(SAMPLES), 0, 50]))
    assert np.isfinite(scores).all() and lengths[2:].tolist() == [0, 0]
    assert tokenizer.join(greedy_text(folder, scores[1]).split()) == text
    assert onnx_program(folder)(batch[:1, :1], np.array([1]))[1].tolist() == [0]

    alone, recognizer = in_sherpa_onnx(folder), sherpa_recognizer(folder)
    assert alone(SAMPLES) == text
    streams = [recognizer.create_stream() for _ in range(2)]
    for stream, clip in zip(streams, (SAMPLES[:9000], SAMPLES), strict=True):
        stream.accept_waveform(16000, clip)
    recognizer.decode_streams(streams)
    assert [" ".join(stream.result.text.split()) for stream in streams] == [alone(SAMPLES[:9000]), text]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name in ("tdnn_lstm1", "hybrid0") else pytest.mark.long)
        for name in (*EXAMPLES, *WITH_MMI, *VARIANTS)
        if name not in SEARCHED
    ],
)
def test_every_example_and_variant_passes_its_own_check(name, tmp_path):
    family, config = (EXAMPLES | WITH_MMI).get(name) or small_variant(name)
    result = export(random_bundle(family, config, LETTERS), tmp_path, "--int8")
    assert result.status == 0, result.err
    assert "MatMulInteger" in {node.op_type for node in onnx.load(tmp_path / "onnx/model.onnx").graph.node}


def test_int8_stays_near_the_source_and_a_model_that_fits_no_loader_says_so(tmp_path):
    family, config = WAV2VEC2
    bundle = random_bundle(family, replace(config, normalize_audio=False), LETTERS)
    assert "sherpa-onnx has no loader" in export(bundle, tmp_path, "--int8").err
    found = onnx_program(tmp_path / "onnx")(SAMPLES[None], np.array([len(SAMPLES)]))[0][0]
    assert 1e-4 < abs(found - jax.nn.log_softmax(outputs(bundle)[0])).max() < 0.1


@pytest.mark.slow
def test_a_rate_that_sherpa_does_not_assume_is_named(tmp_path):
    family, config = EXAMPLES["conformer0"]
    bundle = speaking_bundle(family, replace(config, fbank=Fbank(sample_rate=8000)), LETTERS)
    assert "sampling_rate=8000" in export(bundle, tmp_path).err
    assert in_sherpa_onnx(tmp_path / "onnx")(SAMPLES) == outputs(bundle)[1]


def test_a_wrong_translation_leaves_no_folder(tmp_path, monkeypatch):
    from jaxspeech.export.onnx.elementwise import ELEMENTWISE

    monkeypatch.setitem(ELEMENTWISE, "erf", ELEMENTWISE["tanh"])
    result = export(random_bundle(*WAV2VEC2, LETTERS), tmp_path)
    assert result.status and "would give other scores" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.parametrize(
    "rule",
    [
        lambda graph, _, values: graph.add("Not", values),
        lambda graph, _, values: graph.add("Gather", values, graph.add("Size", values)),
    ],
    ids=["to load", "to run"],
)
def test_what_onnxruntime_fails_on_is_one_line(rule, tmp_path, monkeypatch, capfd):
    from jaxspeech.export.onnx.elementwise import ELEMENTWISE

    monkeypatch.setitem(FAMILIES, "toy", TOY)
    monkeypatch.setitem(ELEMENTWISE, "exp", rule)
    result = export(random_bundle(TOY, ToyConfig(), LETTERS), tmp_path)
    assert result.status == 1 and result.err.count("\n") == 1 and "onnxruntime cannot run" in result.err
    assert not capfd.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_transducer_is_refused_in_one_line(tmp_path):
    result = export(random_bundle(*EXAMPLES[SEARCHED[1]], LETTERS), tmp_path)
    assert result.status == 1 and result.err.count("\n") == 1 and "--format transformers" in result.err


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = export(random_bundle(*WAV2VEC2, LETTERS), tmp_path)
    assert result.status and result.err.count("\n") == 1 and "jaxspeech[onnx]" in result.err


def test_tokens_that_sherpa_would_confuse_get_no_table():
    from jaxspeech.export.onnx.sherpa import Layout, token_table

    layout = Layout("omnilingual_asr_ctc", "ctc", 0)
    tokenizer = CharacterTokenizer(("<pad>", "|", "a"), 0, Normalizer())
    assert token_table(tokenizer, layout) == "<blk> 0\n▁ 1\na 2\n"
    assert token_table(replace(tokenizer, tokens=("<pad>", "|", "▁")), layout) is None
