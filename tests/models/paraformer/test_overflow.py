"""FunASR's float16 crash: a feed-forward result overflows, the alphas turn NaN, and no token fires."""

import json

import jax
import jax.numpy as jnp
import jmp
import numpy as np
import pytest
import soundfile

from jaxspeech import InputError, Padded, Recognizer, load
from jaxspeech.core.policy import Precision
from jaxspeech.models.paraformer.config import HotwordsConfig, StreamingConfig
from jaxspeech.training.config import OptimizerConfig
from jaxspeech.training.speech.config import Config
from jaxspeech.training.trainer import Trainer
from tests.models.paraformer.small import small_bundle
from tests.training.runs import run
from tests.training.test_trainer import make_batch

FEED_FORWARD = "encoder.blocks.feed_forward"


class PlainCast(Precision):
    """Results are float16 too, as after PyTorch's `half()`."""

    def policy_at(self, path):
        class Narrowing(jmp.Policy):
            def cast_to_output(self, result):
                return result.astype(jnp.float16).astype(jnp.float32)

        return Narrowing(jnp.float32, jnp.float16, jnp.float32)


def enlarged(expand, contract):
    bundle = small_bundle(streaming=StreamingConfig(), hotwords=HotwordsConfig())
    bundle.parameters[f"{FEED_FORWARD}.expand.kernel"][1] *= expand
    bundle.parameters[f"{FEED_FORWARD}.contract.kernel"][1] *= contract
    return bundle


@pytest.fixture
def audited(clip, tmp_path):
    soundfile.write(tmp_path / "a.wav", clip, 16000)

    def audit(bundle, *options):
        bundle.save(tmp_path / "model")
        result = run("audit", tmp_path / "a.wav", "--model", tmp_path / "model", *options)
        assert result.status == 0, result.err
        return result.out

    return audit


def text(bundle, precision, clip):
    return Recognizer(bundle, precision).transcribe([clip], 16000)[0].text


def test_float16_gives_float32s_text_where_a_plain_cast_overflows_and_the_audit_names_the_layer(
    clip, audited
):
    bundle = enlarged(1000, 1000)
    with pytest.raises(InputError, match="not finite"):
        text(bundle, PlainCast(), clip)
    assert text(bundle, Precision.parse("f16"), clip) == text(bundle, Precision(), clip) != ""
    found = json.loads(audited(bundle, "--json"))
    plain = found["first_overflow_in_plain_cast"]
    assert (plain["module"], plain["layer"], plain["kind"]) == (f"{FEED_FORWARD}.contract", 1, "result")
    assert (found["first_overflow"], found["safe_precision"]) == (None, "f16")
    assert all(row["headroom"] == pytest.approx(65504 / row["largest_operand"]) for row in found["modules"])


@pytest.mark.slow
def test_float16_trains_on_those_weights():
    bundle, batch = enlarged(1000, 1000), make_batch(16000)
    config = Config(optimizer=OptimizerConfig(3e-3, "constant", warmup_steps=0))
    trainer = Trainer(
        bundle.structure(Precision.parse("f16")), bundle.parameters, config, 60, jax.devices()[:1]
    )
    history = [jax.device_get(trainer.step(batch)) for _ in range(60)]
    assert not any(metrics["skipped"] for metrics in history[-30:])
    assert history[-1]["loss"] < 0.6 * history[0]["loss"]


@pytest.mark.long
def test_the_printed_override_cures_an_operand_that_overflows(clip, audited, tmp_path):
    bundle, cure = enlarged(50_000, 1), f"f16,{FEED_FORWARD}.contract:f32"
    said = audited(bundle)
    assert f"f16 first overflows at {FEED_FORWARD}.contract (layer 1): its operand" in said
    assert f"Cure: --precision {cure}," in said
    with pytest.raises(InputError, match="not finite in f16; jaxspeech audit"):
        text(bundle, Precision.parse("f16"), clip)
    assert load(tmp_path / "model", cure).transcribe([clip], 16000)[0].text == text(bundle, Precision(), clip)


def test_the_audit_offers_no_cure_for_broken_weights(audited):
    assert f"Even float32 is not finite, first at {FEED_FORWARD}.expand (layer 1)" in audited(
        enlarged(np.nan, 1)
    )


def test_a_clip_with_no_frames_earns_no_all_clear(tmp_path):
    enlarged(50_000, 1).save(tmp_path / "model")
    soundfile.write(tmp_path / "a.wav", np.zeros(100), 16000)
    result = run("audit", tmp_path / "a.wav", "--model", tmp_path / "model")
    assert (result.status, result.out) == (1, "") and "too short to audit" in result.err


def test_nan_zero_and_huge_alphas_change_no_shape():
    bundle, batch = enlarged(1, 1), make_batch(16000)
    structure = bundle.structure()

    @jax.jit
    def with_alphas(value):
        model = structure.bind(bundle.parameters)
        encoded = model.encode(batch.audio, None)
        encoded = encoded._replace(alphas=Padded(encoded.alphas * 0 + value, encoded.frames.lengths).filled())
        model.encode = lambda *_: encoded
        return model.decode(batch.audio), model.loss(batch).terms["attention"].total

    for value, tokens, finite in ((np.nan, 0, False), (0.0, 0, True), (1e30, 17, True)):
        emissions, loss = with_alphas(value)
        assert emissions.tokens.values.shape == (8, 17)
        assert (emissions.tokens.lengths[0], emissions.finite[0], np.isfinite(loss)) == (
            tokens,
            finite,
            finite,
        )
