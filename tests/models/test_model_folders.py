"""What every family's folder carries, and what becomes of its weights under another vocabulary."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from jaxspeech import InputError
from jaxspeech.models.zoo import Bundle, open_unmerged
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.tokenizer import CharacterTokenizer
from jaxspeech.training.speech.config import Config
from jaxspeech.training.speech.parameters import first_parameters
from jaxspeech.training.speech.start import find_start
from tests.models.examples import EXAMPLES

# Thirteen tokens, a size that no other axis has.
TOKENIZER = CharacterTokenizer.build(["abcdefghijk"], Normalizer(case="lower", punctuation="remove"))


def rate_of(family):
    """This is not the default rate, except for Whisper, which has no other."""
    return 16000 if family.name == "whisper" else 8000


@pytest.fixture(scope="module", params=EXAMPLES.values(), ids=EXAMPLES)
def bundle(request):
    family, config = request.param
    rate = {"sample_rate": rate_of(family)}
    changed = {"fbank": replace(config.fbank, **rate)} if hasattr(config, "fbank") else rate
    empty = Bundle(family, replace(config, **changed), TOKENIZER, {})
    generator, shapes = np.random.default_rng(0), empty.structure().shapes
    return replace(empty, parameters={name: generator.random(shapes[name], np.float32) for name in shapes})


def test_a_moved_folder_keeps_its_vocabulary_text_rules_features_and_rate(bundle, tmp_path):
    bundle.save(tmp_path / "here")
    moved = open_unmerged(str((tmp_path / "here").rename(tmp_path / "别处 & [there]")))
    assert (moved.tokenizer, moved.config) == (TOKENIZER, bundle.config)
    assert (moved.tokenizer.normalizer("Bad!"), moved.structure().model.sample_rate) == (
        "bad",
        rate_of(bundle.family),
    )


def test_a_missing_weight_or_a_token_beyond_the_output_layer_is_an_error(bundle, tmp_path):
    lost, *kept = sorted(bundle.parameters)
    replace(bundle, parameters={name: bundle.parameters[name] for name in kept}).save(tmp_path / "fewer")
    with pytest.raises(InputError, match=f"the weights lack {lost}"):
        open_unmerged(str(tmp_path / "fewer"))
    replace(bundle, tokenizer=replace(TOKENIZER, tokens=(*TOKENIZER.tokens, "z"))).save(tmp_path / "more")
    with pytest.raises(InputError, match="but the settings and vocabulary need"):
        open_unmerged(str(tmp_path / "more"))


def test_the_same_tokens_in_another_order_keep_their_rows_and_all_else_stays(bundle, tmp_path):
    bundle.save(tmp_path / "model")
    backwards = replace(TOKENIZER, tokens=TOKENIZER.tokens[::-1], blank=len(TOKENIZER) - 1)
    start = find_start(config := Config(init=str(tmp_path / "model")))
    structure = Bundle(start.family, start.model_config, backwards, {}).structure()
    found = first_parameters(structure, start, backwards, [SimpleNamespace(text="a bad")], config)
    assert found.keys() == bundle.parameters.keys()
    for name, before in bundle.parameters.items():
        if not name.startswith("bigram."):  # each run estimates it afresh
            by_token = [axis for axis, size in enumerate(before.shape) if size == len(TOKENIZER)]
            np.testing.assert_array_equal(found[name], np.flip(before, by_token), err_msg=name)
