"""Whisper's rearranged decoder under the audit, and under precisions that differ between modules."""

import jax
import pytest
import soundfile

from jaxspeech import Padded
from jaxspeech.core.policy import Precision
from jaxspeech.inference.audit import OPERAND, audit
from jaxspeech.ops.forms import forms_for
from tests.models.whisper.small import noise, random_bundle


@pytest.mark.long
def test_the_audit_finds_an_overflow_in_a_layer_of_the_decoder(tmp_path):
    bundle, name = random_bundle(), "decoder.blocks.feed_forward.expand.bias"
    bundle.parameters[name][1] = 1e6
    soundfile.write(tmp_path / "a.wav", noise(1), 16000)
    found = audit(bundle, Precision.parse("f16"), [str(tmp_path / "a.wav")]).first_overflow(OPERAND)
    assert (found.module, found.layer) == ("decoder.blocks.feed_forward.contract", 1)


@pytest.mark.parametrize(
    ("override", "dtype"), [("", "bfloat16"), (",decoder.blocks.attention:f32", "float32")]
)
def test_on_an_accelerator_the_memory_is_as_narrow_as_both_attentions_allow(override, dtype):
    bundle = random_bundle()
    structure = bundle.structure(Precision.parse(f"bf16{override}"))

    def run(parameters, audio):
        model = structure.bind(parameters)
        return model.listen(model.stepper(), audio)[0], model.decode(audio)

    with forms_for("gpu"):
        memory, _ = jax.eval_shape(run, bundle.parameters, Padded.from_rows([noise(1)]))
    assert {array.dtype.name for array in jax.tree.leaves(memory)} == {dtype}
