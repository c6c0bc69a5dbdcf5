"""SeACo through `jaxspeech.load` and `train`, against FunASR's own pipeline. test_parity.py has its loss."""

import itertools

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech import Padded
from jaxspeech.data.audio import read_audio
from jaxspeech.models.zoo import open_model
from tests.models.funasr.folders import CONFIGS, build, changed, save
from tests.models.funasr.test_parity import assert_near

torch = pytest.importorskip("torch")
funasr = pytest.importorskip("funasr")

MANY = ["".join(letters) for letters in itertools.product("我用打电话", repeat=3)][::2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = changed(CONFIGS["seaco"], model_conf={"train_decoder": False})
    state = build(config).state_dict()
    state["hotword_output_layer.bias"][13] += 2.5  # so that the branch writes some tokens, and leaves others
    state["decoder.output_layer.bias"][[0, 1, 2, *range(8, 15)]] -= 100  # so that each token is a word
    state["hotword_output_layer.bias"][[0, 1, 2, *range(8, 13), 14]] -= 100
    state["bias_embed.weight"] = torch.zeros(15, 16)  # as early releases saved it
    return save(tmp_path_factory.mktemp("seaco"), config, state)


@pytest.fixture(scope="module")
def clips(speech):
    return [read_audio(path, 16000) for path in sorted(speech.glob("an4/audio/*/*.flac"))[1:3]]


@pytest.mark.parametrize(
    "hotwords",
    [
        pytest.param([], marks=pytest.mark.long, id="none"),
        pytest.param(MANY[:2], marks=pytest.mark.long, id="few"),
        pytest.param(MANY, marks=pytest.mark.slow, id="more than the shortlist"),
    ],
)
def test_text_times_and_logits_are_funasrs_for_each_clip_alone(folder, clips, hotwords):
    theirs, seen = funasr.AutoModel(model=str(folder), disable_update=True, disable_pbar=True, ncpu=1), []
    decode = theirs.model._seaco_decode_with_ASF
    theirs.model._seaco_decode_with_ASF = lambda *given, **named: (
        seen.append(decode(*given, **named)) or seen[-1]
    )
    expected = [theirs.generate(clip, hotword=" ".join(hotwords) or None)[0] for clip in clips]
    recognizer, bundle = jaxspeech.load(folder, hotwords=hotwords), open_model(str(folder))
    for found, wanted in zip(recognizer.transcribe(clips, 16000), expected, strict=True):
        assert found.text and found.text == wanted["text"].replace(" ", "")
        times = [(1000 * word.start, 1000 * word.end) for word in found.words]
        np.testing.assert_allclose(times, np.maximum(wanted["timestamp"], 0), atol=21)

    def logits(parameters, audio):
        model = bundle.structure().bind(parameters)
        encoded = model.encode(audio, None)
        return [
            model.label(encoded, encoded.alphas.shape[1], each)
            for each in (recognizer._search.hotwords, None)
        ]

    biased, plain = jax.device_get(jax.jit(logits)(bundle.parameters, Padded.from_rows(clips)))
    for row, wanted in enumerate(seen):
        found = jax.nn.log_softmax(biased.values[row, : biased.lengths[row]])
        assert_near(found[:, 3:8], wanted[0, :, 3:8], "the logits of the tokens that are not suppressed")
    written = (biased.values != plain.values).any(axis=-1)[biased.mask]
    assert written.any() == bool(hotwords) and not written.all()


@pytest.mark.long
def test_fine_tuning_trains_the_recogniser_and_the_branch(folder, clips, tmp_path):
    rows = [{"audio": clip, "sample_rate": 16000, "text": "我用电话"} for clip in clips * 2]
    settings = {"init": folder, "output": tmp_path / "run", "train.steps": 12, "data.buckets": 1}
    settings |= {"optimizer.weight_decay": 0, "optimizer.warmup_steps": 1, "precision": "f16"}
    jaxspeech.train("paraformer_large_finetune", train=rows, valid=rows[:1], settings=settings)
    before, after = (open_model(str(each)).parameters for each in (folder, tmp_path / "run"))
    moved = {name.partition(".")[0] for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {"encoder", "predictor", "decoder", "timestamps", "seaco"}
