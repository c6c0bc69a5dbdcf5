"""Exported transducer folders, in transformers itself."""

import re
from dataclasses import replace

import pytest

from jaxspeech import InputError
from jaxspeech.core.lora import Lora
from jaxspeech.export.toolkits import write_transformers
from jaxspeech.io.weights.adapter import Adapter
from jaxspeech.models import transducer
from jaxspeech.models.transducer.config import JointConfig, PredictorConfig, TdtConfig
from jaxspeech.models.zoo import Bundle, open_unmerged
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from tests.export.sources import CLIP, outputs, random_bundle
from tests.models.transducer.oracles import CLIPS, features, greedy_steps, save_random, transformers
from tests.training.runs import run

LETTERS = CharacterTokenizer.build(["ab c'é."], Normalizer())
TDT = replace(transducer.FAMILY.examples[0], joint=JointConfig(8))
STREAMING = replace(transducer.FAMILY.examples[1], cmvn="none", joint=JointConfig(8))


def export(source, folder):
    return run("export", source, "--format", "transformers", "--output", folder)


def in_transformers(folder):
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return model, transformers.AutoProcessor.from_pretrained(folder)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("tdt", marks=pytest.mark.slow),
        *(pytest.param(kind, marks=pytest.mark.long) for kind in ("rnnt", "ctc", "nemotron")),
    ],
)
def test_a_round_trip_gives_transformers_the_same_tokens(kind, tmp_path):
    source, extractor = save_random(tmp_path / "source", kind)
    assert (result := export(tmp_path / "source", tmp_path / "export")).status == 0, result.err
    copy, processor = in_transformers(tmp_path / "export")
    expected = greedy_steps(source, features(extractor, CLIPS[0]))
    assert greedy_steps(copy, processor(CLIPS[0], sampling_rate=16000)) == expected


@pytest.mark.long
@pytest.mark.parametrize(
    "config",
    [replace(STREAMING, predictor=PredictorConfig(width=8)), replace(TDT, head="ctc")],
    ids=["streaming", "ctc"],
)
def test_a_model_of_characters_with_an_adapter_gives_our_text(config, tmp_path, caplog):
    adapter = Adapter(Lora(2, targets=("*query",)), "base", "", frozenset())
    bundle = random_bundle(transducer.FAMILY, config, LETTERS, adapter)
    silent = [token for token in range(len(LETTERS)) if not LETTERS.spelling(token)]
    bundle.parameters["head.bias"][silent] -= 100
    write_transformers(bundle, tmp_path)
    assert ("no place for the model's ctc_head or pruning" in caplog.text) == (config.head == "rnnt")
    model, processor = in_transformers(tmp_path)
    steps = greedy_steps(model, processor(CLIP, sampling_rate=16000))
    text = outputs(bundle)[1]
    assert text and processor.batch_decode([steps], skip_special_tokens=True)[0].split() == text.split()
    assert open_unmerged(str(tmp_path)).config.streaming == config.streaming


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (STREAMING, "model.predictor.kind is stateless, but transformers' NemotronAsrStreaming needs lstm"),
        (replace(TDT, cmvn="global"), "model.cmvn is global"),
        (replace(TDT, fbank=replace(TDT.fbank, floor=0.01)), "model.fbank.floor is 0.01"),
        (replace(TDT, joint=JointConfig(12)), "model.joint.width is 12"),
        (replace(TDT, tdt=TdtConfig((0, 1, 2, 4))), "model.tdt.durations is [0, 1, 2, 4]"),
        (replace(TDT, encoder=STREAMING.encoder), "model.encoder.convolution_norm is layer"),
    ],
)
def test_what_transformers_has_no_place_for_is_named(config, message, tmp_path):
    bundle = Bundle(transducer.FAMILY, config, LETTERS, {})
    with pytest.raises(InputError, match=re.escape(message)):
        write_transformers(bundle, tmp_path)
