"""Steps and decoders are lowered for accelerators that are not here, which shows only that they can be."""

import re

import jax
import pytest

from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.data.plan import Bucket
from jaxspeech.ops.forms import forms_for
from jaxspeech.training.config import LoopConfig
from jaxspeech.training.speech.batching import empty_row
from jaxspeech.training.speech.config import Config
from jaxspeech.training.trainer import Trainer
from tests.models.examples import first_in_ci

PLATFORMS = {"tpu": ("tpu", "bf16", "fsdp"), "cuda": ("gpu", "f16", "data")}
# An export refuses Triton kernels, as their format may change between releases.
TRITON = jax.export.DisabledSafetyCheck.custom_call("__gpu$xla.gpu.triton")


def host_calls(text):
    return re.findall(r"@\w*callback|stablehlo\.(?:send|recv|infeed|outfeed)", text)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("example", first_in_ci())
def test_the_step_lowers_with_no_host_callback(example, platform):
    family, config = example
    backend, precision, sharding = PLATFORMS[platform]
    structure = Structure(family.model(config, 5, 0), Precision.parse(precision))
    trainer = Trainer(structure, structure.initialize(0), Config(train=LoopConfig(sharding=sharding)), 10)
    batch = trainer.abstract_batch(
        empty_row(Bucket(8, structure.model.sample_rate, 6), structure.model.needs), 8, 2
    )
    with forms_for(backend):
        export = jax.export.export(trainer.jitted_step, platforms=[platform], disabled_checks=[TRITON])
        exported = export(trainer.state, trainer.frozen, batch)
    text = exported.mlir_module()
    assert (exported.platforms, exported.nr_devices) == ((platform,), jax.device_count())
    assert not exported.ordered_effects and not exported.unordered_effects and not host_calls(text)
    if family.name != "whisper":  # Its two convolutions are linear layers, which LoRA can adapt.
        assert "stablehlo.convolution" in text  # the accelerator's form, not the CPU's


@pytest.mark.parametrize(("platform", "backend"), [("cuda", "gpu"), ("tpu", "tpu")])
@pytest.mark.parametrize("example", first_in_ci())
def test_the_decoder_lowers_with_no_host_callback(example, platform, backend):
    family, config = example
    structure = Structure(family.model(config, 5, 0), Precision.parse("bf16"))
    parameters = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in structure.shapes.items()}
    audio = empty_row(Bucket(1, structure.model.sample_rate, 6), structure.model.needs).audio
    decode = jax.jit(lambda parameters, audio: structure.bind(parameters).decode(audio))
    with forms_for(backend):
        text = decode.trace(parameters, audio).lower(lowering_platforms=(platform,)).as_text()
    assert "xbf16>" in text and not host_calls(text)


def test_a_host_callback_would_be_seen():
    assert host_calls(jax.jit(lambda value: jax.debug.print("{}", value)).lower(1.0).as_text())
