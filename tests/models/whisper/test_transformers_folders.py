"""Whisper against transformers and peft, with small random weights."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxspeech import Batch, InputError, Padded
from jaxspeech.cli import main
from jaxspeech.models.zoo import open_unmerged
from jaxspeech.ops.mel import whisper_spectrogram
from tests.models.whisper.small import END, FRAMES, IDS, MERGES, TOKENS, noise, random_bundle, write_oracle

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

CLIPS = [noise(2.0), noise(0.7, 1) / 100, noise(1.3, 2)]
AUDIO = Padded.from_rows(CLIPS)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return folder, *write_oracle(folder)


def run(bundle, function, *arguments, **settings):
    structure = replace(bundle, config=replace(bundle.config, **settings)).structure()
    return jax.jit(lambda weights, *rest: function(structure.bind(weights), *rest))(
        bundle.parameters, *arguments
    )


def first_logits(model, features, language="de"):
    prefix = [IDS[name] for name in ("startoftranscript", language, "transcribe", "notimestamps")]
    with torch.no_grad():
        logits = model(input_features=features(CLIPS), decoder_input_ids=torch.tensor([prefix] * 3)).logits
    return logits[:, -1:, : END + 1]


def own_first_logits(folder):
    return run(open_unmerged(str(folder)).merged(), lambda model: model(AUDIO).values, language="de")


def test_features_are_those_of_each_clip_alone(oracle):
    found = whisper_spectrogram(AUDIO.with_values(AUDIO.filled(np.nan)), 320 * FRAMES, 20).values
    np.testing.assert_allclose(found.mT, oracle[2](CLIPS), atol=1e-4)


def test_the_loss_frames_plain_text_and_does_not_score_a_prompt(oracle):
    folder, model, features = oracle
    prefix = [IDS[name] for name in ("startoftranscript", "de", "transcribe", "notimestamps")]
    prompt, timed = (
        [IDS["startofprev"], 7, 8],
        [*prefix[:3], IDS["notimestamps"] + 2, 9, IDS["notimestamps"] + 60],
    )
    wholes = [[*prefix, 3, 200, 3, END], [*prompt, *timed, END], [*prefix, END]]
    total = count = 0
    for clip, whole in zip(CLIPS, wholes, strict=True):
        targets = torch.tensor([whole[1:]])
        targets[:, : whole.index(prefix[0])] = -100
        mean = model(
            features([clip]), decoder_input_ids=torch.tensor([whole[:-1]]), labels=targets
        ).loss.item()
        total, count = total + mean * (targets >= 0).sum().item(), count + (targets >= 0).sum().item()
    labels = Padded.from_rows([np.int32(row) for row in ([3, 200, 3], wholes[1], [])])
    batch = Batch(AUDIO, labels, np.arange(3, dtype=np.int32))
    term = run(open_unmerged(str(folder)), lambda own: own.loss(batch).terms["attention"], language="de")
    assert (term.total, term.count) == (pytest.approx(total, rel=1e-4), count)


@pytest.mark.parametrize("multilingual", [True, pytest.param(False, marks=pytest.mark.long)])
def test_greedy_tokens_in_the_detected_language_are_the_same(multilingual, tmp_path):
    model, features = write_oracle(tmp_path, multilingual)
    tokens = run(open_unmerged(str(tmp_path)), lambda own, audio: own.decode(audio).tokens, AUDIO)
    found = [row[:size] for row, size in zip(tokens.values.tolist(), tokens.lengths.tolist(), strict=True)]
    task = {"task": "transcribe"} if multilingual else {}
    assert found == [model.generate(features([clip]), **task)[0].tolist() for clip in CLIPS]
    assert len(set(map(tuple, found))) == 3


def test_token_times_warp_the_attention_of_the_alignment_heads(oracle):
    from transformers.models.whisper.generation_whisper import _dynamic_time_warping, _median_filter

    folder, model, features = oracle
    text, frames = [50, 60, 70, 80, 90], len(CLIPS[2]) // 320
    tokens = [*(IDS[name] for name in ("startoftranscript", "de", "transcribe", "notimestamps")), *text]
    model.set_attn_implementation("eager")
    with torch.no_grad():
        layers = model(features(CLIPS[2:]), decoder_input_ids=torch.tensor([tokens]), output_attentions=True)
    weights = torch.stack([layers.cross_attentions[1][0, 0], layers.cross_attentions[0][0, 1]])[..., :frames]
    weights /= weights.sum(-1, keepdim=True)
    weights = (weights - weights.mean(1, keepdim=True)) / weights.std(1, keepdim=True, unbiased=False)
    rows, columns = _dynamic_time_warping(-_median_filter(weights, 7).mean(0)[3:].double().numpy())
    expected = columns[np.diff(rows, prepend=-1) > 0].tolist()
    padded = Padded.from_rows([np.int32(text)], 40)  # This is more than the decoder's positions.
    found = run(
        open_unmerged(str(folder)), lambda own: own.align(Padded.from_rows(CLIPS[2:]), padded), language="de"
    )
    assert (found.starts[0, :5].tolist(), found.ends[0, :5].tolist()) == (expected[:-1], expected[1:])


@pytest.mark.slow
def test_a_peft_adapter_loads_and_exports_again(oracle, tmp_path):
    peft, (folder, _, features) = pytest.importorskip("peft"), oracle

    def base():
        return transformers.WhisperForConditionalGeneration.from_pretrained(folder)

    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj", "fc1"], init_lora_weights=False)
    adapted = peft.get_peft_model(base(), settings).eval()
    adapted.save_pretrained(tmp_path / "theirs")
    shutil.copy(folder / "tokenizer.json", tmp_path / "theirs")
    expected = first_logits(adapted, features)
    assert (expected - first_logits(base(), features)).abs().max() > 0.1
    np.testing.assert_allclose(own_first_logits(tmp_path / "theirs"), expected, atol=2e-3)
    assert main(["export", str(tmp_path / "theirs"), "--format", "peft", "-o", str(tmp_path / "ours")]) == 0
    again = peft.PeftModel.from_pretrained(base(), tmp_path / "ours")
    np.testing.assert_allclose(first_logits(again, features), expected, atol=2e-3)


@pytest.mark.slow
def test_transformers_opens_an_export_with_its_language_and_tokens(tmp_path):
    bundle = random_bundle()
    replace(bundle, config=replace(bundle.config, language="de")).save(tmp_path / "own")
    assert (
        main(["export", str(tmp_path / "own"), "--format", "transformers", "-o", str(tmp_path / "out")]) == 0
    )
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path / "out")
    processor = transformers.AutoProcessor.from_pretrained(tmp_path / "out")
    found = first_logits(
        model, lambda clips: processor(clips, sampling_rate=16000, return_tensors="pt").input_features
    )
    np.testing.assert_allclose(found, own_first_logits(tmp_path / "own"), atol=2e-3)
    assert processor.tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in IDS]) == list(IDS.values())
    assert processor.tokenizer.encode(" a thé", add_special_tokens=False) == bundle.tokenizer.encode("a thé")
    assert model.generation_config.language == open_unmerged(str(tmp_path / "out")).config.language == "de"


def test_an_older_folder_with_a_vocabulary_and_merges_is_the_same(oracle, tmp_path):
    folder = shutil.copytree(oracle[0], tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer.json"))
    with pytest.raises(InputError, match=r"has no tokenizer\.json; copy"):
        open_unmerged(str(folder))
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(TOKENS)}))
    (folder / "merges.txt").write_text("\r\n".join(["#version: 0.2", *map(" ".join, MERGES), ""]))
    assert open_unmerged(str(folder)).tokenizer == open_unmerged(str(oracle[0])).tokenizer


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", {"activation_function": "relu"}, "activation_function is 'relu'"),
        ("config.json", {"vocab_size": IDS["notimestamps"] + FRAMES + 3}, "added tokens is not supported"),
        ("config.json", {"decoder_layers": 3}, "the weights lack model.decoder.layers.2"),
        ("generation_config.json", {"language": "Klingon"}, "none of Whisper's"),
        ("preprocessor_config.json", {"hop_length": 80}, "hop_length is 80"),
        ("tokenizer.json", {"model": {}}, "is not Whisper's tokeniser"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused_by_name(oracle, tmp_path, name, change, cause):
    path = shutil.copytree(oracle[0], tmp_path / "bad") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"bad.*{cause}"):
        open_unmerged(str(path.parent))
