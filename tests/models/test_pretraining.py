"""wav2vec2's pretraining: against transformers, the contract, and across devices and micro-batches."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxspeech
from jaxspeech import Batch, InputError, Keys, Padded
from jaxspeech.core.parameters import Structure
from jaxspeech.models.wav2vec2.model import Pretraining
from jaxspeech.models.wav2vec2.weights import import_transformers
from jaxspeech.models.zoo import FAMILIES, read_model
from jaxspeech.testing import check_model
from tests.models.test_wav2vec2 import LARGE, save_random, standardized
from tests.training.runs import column, run, toy_command
from tests.training.test_trainer import flat, make_batch, make_trainer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

FAMILY = FAMILIES["wav2vec2"]
SMALL = Pretraining(
    True, mask_span=3, negatives=5, entries=6, code_width=8, final_width=8, diversity_weight=5.0
)


def small(example=0):
    return FAMILY.model(replace(FAMILY.examples[example], pretraining=SMALL), 3, 0)


def unlabelled(clips, width=None):
    labels = Padded.from_rows([np.zeros(0, np.int32)] * len(clips), 1)
    return Batch(Padded.from_rows(clips, width), labels, np.arange(len(clips), dtype=np.int32))


@pytest.mark.parametrize("form", [LARGE, pytest.param({}, marks=pytest.mark.long)], ids=["large", "base"])
def test_both_losses_and_every_gradient_match_transformers(tmp_path, monkeypatch, form):
    quiet = dict.fromkeys(["hidden_dropout", "attention_dropout", "activation_dropout", "layerdrop"], 0.0)
    codes = {
        "num_codevectors_per_group": 5,
        "codevector_dim": 8,
        "proj_codevector_dim": 6,
        "num_negatives": 7,
    }
    oracle = save_random(tmp_path, transformers.Wav2Vec2ForPreTraining, **form, **quiet, **codes).train()
    imported = import_transformers(tmp_path)
    config = replace(imported.config, pretraining=replace(imported.config.pretraining, enabled=True))
    structure, generator = Structure(FAMILY.model(config, 3, 0)), np.random.default_rng(0)
    # Only the large form can be told of padding there.
    clips = [0.1 * generator.standard_normal(size, np.float32) for size in (16_000, 9000 if form else 16_000)]
    batch = unlabelled(clips)
    draw = jax.device_get(jax.jit(structure.model.draw)(batch, Keys.derive(0, 0, batch.numbers)))
    rows, time = draw.hidden.shape

    def with_our_noise(logits, tau, hard):
        soft = ((logits + torch.tensor(draw.noise).reshape(logits.shape)) / tau).softmax(-1)
        return torch.nn.functional.one_hot(soft.argmax(-1), soft.shape[-1]) - soft.detach() + soft

    monkeypatch.setattr(torch.nn.functional, "gumbel_softmax", with_our_noise)
    oracle.set_gumbel_temperature(1.5)
    expected = oracle(
        torch.nn.utils.rnn.pad_sequence([standardized(clip)[0] for clip in clips], batch_first=True),
        attention_mask=torch.tensor(np.asarray(batch.audio.mask)).long(),
        mask_time_indices=torch.tensor(draw.hidden),
        sampled_negative_indices=torch.tensor(draw.negatives + time * np.arange(rows)[:, None, None]),
    )
    expected.loss.backward()

    def total(parameters):
        terms = structure.bind(parameters).loss_for(batch.audio, draw, 1.5, None, None).terms
        return terms["contrastive"].total + 0.1 * terms["diversity"].total, terms

    (loss, terms), gradients = jax.jit(jax.value_and_grad(total, has_aux=True))(imported.parameters)
    assert loss == pytest.approx(expected.loss.item(), rel=1e-5)
    assert terms["contrastive"].total == pytest.approx(expected.contrastive_loss.item(), rel=1e-5)
    assert terms["diversity"].total == pytest.approx(expected.diversity_loss.item(), rel=1e-4)
    for parameter in oracle.parameters():
        parameter.data = parameter.grad
    oracle.save_pretrained(tmp_path)
    for name, gradient in import_transformers(tmp_path).parameters.items():
        np.testing.assert_allclose(
            gradients[name], gradient, atol=1e-4 + 1e-3 * abs(gradient).max(), err_msg=name
        )


def test_negatives_are_drawn_evenly_from_the_rows_other_masked_frames():
    model = FAMILY.model(replace(FAMILY.examples[0], pretraining=replace(SMALL, negatives=3000)), 3, 0)
    batch = unlabelled([np.zeros(size, np.float32) for size in (16_000, 5000, 1400, 1000)], 20_000)
    hidden, negatives, _ = jax.device_get(jax.jit(model.draw)(batch, Keys.derive(0, 0, batch.numbers)))
    frames = np.asarray(model.output_lengths(batch.audio.lengths))
    assert frames[2:].tolist() == [4, 3] and hidden.sum(axis=1)[2:].tolist() == [4, 0]
    for row in range(3):
        masked = np.flatnonzero(hidden[row])
        assert masked.max() < frames[row]
        for frame in masked:
            drawn, counts = np.unique(negatives[row, frame], return_counts=True)
            assert drawn.tolist() == [other for other in masked if other != frame]
            assert abs(counts - counts.mean()).max() < 5 * counts.mean() ** 0.5


@pytest.mark.parametrize(
    "example", [pytest.param(0, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.long)]
)
def test_it_passes_the_contract(example):
    check_model(small(example))


@pytest.mark.slow
def test_the_diversity_loss_and_its_update_are_those_of_the_whole_batch_however_it_is_split():
    model, batch, results = small(), make_batch(16_000), []
    for devices, parts in ((1, 1), (2, 4)):
        trainer = make_trainer(model, devices, accumulate=parts)
        start = flat(trainer.parameters)
        results.append((float(trainer.step(batch)["loss_diversity"]), flat(trainer.parameters) - start))
    (loss, update), (split_loss, split_update) = results
    assert split_loss == pytest.approx(loss, rel=1e-5)
    assert np.linalg.norm(split_update - update) < 1e-4 * np.linalg.norm(update)
    bound = Structure(model).bind(Structure(model).initialize(0))
    alone = jax.jit(lambda rows: bound.loss(rows, Keys.derive(0, 0, rows.numbers)).terms["diversity"])
    parts = [
        alone(jax.tree.map(lambda leaf, at=at: jnp.asarray(leaf[at : at + 2]), batch)) for at in (0, 2, 4)
    ]
    assert sum(parts[1:], parts[0]).mean() != pytest.approx(loss, rel=1e-2)  # what a plain sum would give


@pytest.mark.long
def test_a_run_on_unlabelled_audio_gives_an_init_for_fine_tuning(tmp_path):
    labelled = toy_command(tmp_path / "data")
    (tmp_path / "data/audio.jsonl").write_text(
        "".join(json.dumps({"audio": f"{n}.flac"}) + "\n" for n in range(27))
    )
    sizes = {
        "feature_channels": "[4,4]",
        "feature_taps": "[10,64]",
        "feature_strides": "[5,64]",
        "width": 8,
        "layers": 1,
    }
    settings = [
        f"data.train={tmp_path / 'data/audio.jsonl'}",
        "data.buckets=1",
        "data.valid_share=0.2",
        "train.steps=3",
    ]
    command = [
        "train",
        "wav2vec2_pretrain",
        *settings,
        *(f"model.{key}={value}" for key, value in sizes.items()),
    ]
    folder = tmp_path / "pretrained"
    assert "Fine-tune it next" in run(*command, f"output={folder}").out
    assert np.isfinite(column(folder, "valid_loss")).all() and column(folder, "valid_code_perplexity")[0] > 2
    assert "is for fine-tuning" in run(*command, "lm.order=2").err
    with pytest.raises(InputError, match="fine-tune it"):
        jaxspeech.load(folder)
    tuned = [f"init={folder}", "model.family=wav2vec2", "train.freeze=blocks", "train.steps=1"]
    assert run(*labelled, *tuned, f"output={tmp_path / 'tuned'}").status == 0
    before, after = (read_model(str(each))[1].parameters for each in (folder, tmp_path / "tuned"))
    assert {name.partition(".")[0] for name in before.keys() ^ after.keys()} == {"pretraining", "head"}
    assert (before["blocks.attention.query.kernel"] == after["blocks.attention.query.kernel"]).all()
