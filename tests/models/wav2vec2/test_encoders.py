"""`load_encoder` on checkpoints with no head, and on MMS, against transformers' `hidden_states`."""

import numpy as np
import pytest

import jaxspeech
from jaxspeech import InputError
from tests.models.test_wav2vec2 import standardized
from tests.models.wav2vec2.folders import CLIP, save, save_mms, transformers

pytestmark = pytest.mark.long


def assert_same_states(encoder, model):
    output = model.eval()(standardized(CLIP), output_hidden_states=True)
    states = [*output.hidden_states[:-1], output.last_hidden_state]
    expected = np.concatenate([each.detach().numpy() for each in states])
    np.testing.assert_allclose(encoder.embed([CLIP], 16000, "all")[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("form", "head"), [("hubert-batch-norm", "Model"), ("wavlm-large", "Model"), ("xls-r", "ForPreTraining")]
)
def test_a_checkpoint_with_no_head_gives_every_hidden_state(tmp_path, form, head):
    model = save(tmp_path, form, head)
    assert_same_states(jaxspeech.load_encoder(tmp_path), model.base_model)
    with pytest.raises(InputError, match="takes no language"):
        jaxspeech.load_encoder(tmp_path, language="fra")


def test_mms_embeds_transcribes_and_exports_in_the_chosen_language(tmp_path):
    folder = save_mms(tmp_path / "mms")
    model = transformers.Wav2Vec2ForCTC.from_pretrained(
        folder, target_lang="fra", ignore_mismatched_sizes=True
    )
    assert_same_states(jaxspeech.load_encoder(folder, language="fra"), model.base_model)
    assert_same_states(french := jaxspeech.load(folder, language="fra"), model.base_model)
    exported = jaxspeech.export_model(folder, "transformers", tmp_path / "out", language="fra")
    assert jaxspeech.load(exported).transcribe([CLIP], 16000) == french.transcribe([CLIP], 16000)
