"""Times a LoRA step on one window against transformers with peft, in float32.

Both sides adapt every linear layer of the blocks at rank 16, clip the gradient and apply AdamW. The peer is
given its features, while our time includes computing them.
"""

import argparse

import numpy as np

from benchmarks.turns import RATE, serve, take_turns

_RANK, _LABELS = 16, 60
_PREFIX, _END = [50258, 50259, 50359, 50363], 50257


def _jaxspeech(name, samples, labels):
    import jax
    import optax

    from jaxspeech import Batch, Padded
    from jaxspeech.core.lora import Lora
    from jaxspeech.core.parameters import Structure
    from jaxspeech.models.zoo import open_model
    from jaxspeech.nn.lora import adapted

    bundle = open_model(name)
    model = bundle.structure().model
    model.language = _PREFIX[1]
    structure = Structure(adapted(model, Lora(_RANK, targets=("encoder.blocks", "decoder.blocks"))))
    batch = Batch(Padded.from_rows([samples]), Padded.from_rows([np.int32(labels)]), np.zeros(1, np.int32))
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4))
    adapters = structure.initialize(0, structure.trainable())
    state = [adapters, optimizer.init(adapters)]

    @jax.jit
    def step(adapters, moments, base, batch):
        loss, gradients = jax.value_and_grad(
            lambda own: structure.bind(base | own).loss(batch).terms["attention"].mean()
        )(adapters)
        updates, moments = optimizer.update(gradients, moments, adapters)
        return loss, optax.apply_updates(adapters, updates), moments

    def run(_):
        loss, *state[:] = jax.block_until_ready(step(*state, bundle.parameters, batch))
        return float(loss)

    return run


def _peft(name, samples, labels):
    import peft
    import torch
    import transformers

    targets = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
    base = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules=targets)
    ).train()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def run(_):
        loss = model(input_features=features, labels=torch.tensor([[*_PREFIX[1:], *labels, _END]])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return run


def main():
    sides = {"jaxspeech": _jaxspeech, "peft": _peft}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whisper.lora", description=__doc__)
    parser.add_argument(
        "--model", default="openai/whisper-small", help="a multilingual model before large-v3"
    )
    parser.add_argument("--turns", type=int, default=3, help="timed turns, after one to warm up")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options, generator = parser.parse_args(), np.random.default_rng(0)
    if options.serve:
        samples, labels = (
            0.1 * generator.standard_normal(30 * RATE, np.float32),
            generator.integers(_END, size=_LABELS),
        )
        return serve(sides[options.serve](options.model, samples, labels.tolist()), None, None)
    for line, loss in take_turns("benchmarks.whisper.lora", list(sides), options.turns, 30):
        print(f"{line}, last loss {loss:.2f}")


if __name__ == "__main__":
    main()
