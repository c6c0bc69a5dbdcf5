"""The Stable Diffusion example against diffusers with peft, on small random models of both versions."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from examples.diffusion import lora
from examples.diffusion.folder import read_config, read_model, read_tokenizer, write_model
from examples.diffusion.images import CaptionedImages
from examples.diffusion.model import StableDiffusion, from_bytes
from examples.diffusion.weights import write_adapter
from jaxspeech import Keys, Rows
from jaxspeech.core.lora import Lora
from jaxspeech.core.parameters import Structure, parameters_of
from jaxspeech.nn.lora import adapted, is_low_rank
from tests.examples.small import CAPTIONS, SIZE, image_folder, pipeline

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")

# The targets have attention, both kinds of projection, convolutions with and without a stride, and the text.
LORA = Lora(
    2, 3.0, targets=("unet.*.to_*", "unet.*.proj_in", "unet.down*.conv1", "unet.*.downsample", "*.q_proj")
)


def assert_near(found, expected, what):
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape, what
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(f"{what}: {error:.1e}")
    assert error < 1e-4, what


def channels_first(images):
    return torch.tensor(np.asarray(images)).permute(0, 3, 1, 2)


@pytest.fixture(
    scope="module", params=[pytest.param(1, marks=pytest.mark.long), pytest.param(2, marks=pytest.mark.slow)]
)
def case(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("diffusion")
    theirs = pipeline(folder := root / "model", request.param)
    config = read_config(folder)
    model, tokenizer = read_model(folder, config), read_tokenizer(folder, config)
    structure, generator = Structure(adapted(model, LORA)), np.random.default_rng(0)
    factors = {
        name: 0.1 * generator.standard_normal(shape, np.float32)
        for name, shape in structure.shapes.items()
        if is_low_rank(name) and not name.startswith("vae")
    }
    assert factors.keys() == set(filter(is_low_rank, structure.shapes))
    base = parameters_of(model)
    theirs.load_lora_weights(write_adapter(root, structure.bind(base | factors)))
    examples = CaptionedImages(image_folder(root / "images"), tokenizer, SIZE)
    batch = Rows(jax.tree.map(lambda *rows: np.stack(rows), *examples), np.arange(4, dtype=np.int32))
    return SimpleNamespace(**locals())


def test_each_part_the_loss_and_the_lora_gradients(case):
    theirs, batch, keys = case.theirs, case.batch, Keys.derive(0, 5, case.batch.numbers)
    images = from_bytes(batch.values["image"])
    spread, noise, timesteps = case.model.draws(keys, (SIZE // 2, SIZE // 2, 4))

    def loss(factors, base):
        model = case.structure.bind(base | factors)
        text, (mean, deviation) = model.text_encoder(batch.values["tokens"]), model.vae.encode(images)
        parts = {"mean": mean, "deviation": deviation, "text": text}
        return model.loss(batch, keys).terms["denoising"].mean(), parts

    (value, found), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(case.factors, case.base)
    tokens = theirs.tokenizer(CAPTIONS, padding="max_length", truncation=True, return_tensors="pt").input_ids
    assert tokens.tolist() == batch.values["tokens"].tolist()
    named = {
        f"{part}.{name}": tensor.requires_grad_()
        for part in ("unet", "text_encoder")
        for name, tensor in getattr(theirs, part).named_parameters()
        if "lora" in name
    }
    posterior, text = theirs.vae.encode(channels_first(images)).latent_dist, theirs.text_encoder(tokens)[0]
    scale, steps = theirs.vae.config.scaling_factor, torch.tensor(np.asarray(timesteps))
    inputs = scale * (posterior.mean + posterior.std * channels_first(spread)), channels_first(noise), steps
    predicted = theirs.unet(theirs.scheduler.add_noise(*inputs), steps, text).sample
    velocity = theirs.scheduler.config.prediction_type == "v_prediction"
    expected = torch.nn.functional.mse_loss(
        predicted, theirs.scheduler.get_velocity(*inputs) if velocity else inputs[1]
    )
    expected.backward()
    assert_near(channels_first(found["mean"]), scale * posterior.mean, "the VAE's mean")
    assert_near(channels_first(found["deviation"]), scale * posterior.std, "the VAE's deviation")
    assert_near(found["text"], text.detach(), "the text encoder")
    assert_near(value, expected.item(), "the loss")

    # The file holds `up` times the scale, and the gradient of that product is ours divided by the scale.
    unscaled = {
        name: each / LORA.scale**2 if name.endswith("up") else each for name, each in gradients.items()
    }
    ours = load_file(write_adapter(case.root, case.structure.bind(case.base | unscaled)))
    their_gradients = {name.replace(".default_0", ""): tensor.grad for name, tensor in named.items()}
    assert len(ours) == len(their_gradients)
    for name, gradient in ours.items():
        other = their_gradients.get(name, their_gradients.get(name.replace("text_model.", "")))
        assert_near(gradient, other, f"the gradient of {name}")


@pytest.mark.long
@torch.no_grad()
def test_the_unet_and_the_decoder_alone(case):
    model, generator = case.structure.bind(case.base | case.factors), np.random.default_rng(1)
    latents, text = (generator.standard_normal(shape, np.float32) for shape in ((2, 8, 8, 4), (2, 12, 12)))
    timesteps = np.array([3, 987])
    predicted, decoded = jax.jit(
        lambda model: (model.unet(latents, timesteps, text), model.vae.decode(latents))
    )(model)
    expected = case.theirs.unet(channels_first(latents), torch.tensor(timesteps), torch.tensor(text)).sample
    assert_near(channels_first(predicted), expected, "the U-Net")
    expected = case.theirs.vae.decode(channels_first(latents) / case.config.vae.scaling_factor).sample
    assert_near(channels_first(decoded), expected, "the VAE's decoder")


def test_diffusers_with_our_adapter_draws_our_picture(case):
    sampling = lora.Drawing(CAPTIONS[:2], steps=4).sampling(case.config, case.tokenizer)
    model = case.structure.bind(case.base | case.factors)
    found = np.asarray(jax.jit(StableDiffusion.sample, static_argnums=1)(model, sampling), int)

    def their_picture():
        noise = channels_first(model.noise(sampling))
        return 255 * case.theirs(CAPTIONS[:2], num_inference_steps=4, latents=noise, output_type="np").images

    assert abs(found - their_picture()).max() < 0.55  # Ours is rounded to bytes.
    case.theirs.disable_lora()
    assert abs(found - their_picture()).max() > 10
    case.theirs.enable_lora()


def test_diffusers_reads_a_folder_that_we_wrote_as_the_same_model(case):
    write_model(copy := case.root / "copy", case.model)
    case.theirs.tokenizer.save_pretrained(copy / "tokenizer")
    first, second = (diffusers.DiffusionPipeline.from_pretrained(each) for each in (case.folder, copy))
    for part in ("unet", "vae", "text_encoder"):
        torch.testing.assert_close(
            *(getattr(each, part).state_dict() for each in (first, second)), rtol=0, atol=0
        )
    assert read_config(copy) == case.config
