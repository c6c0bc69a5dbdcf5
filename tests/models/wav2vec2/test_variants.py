"""HuBERT, WavLM, XLS-R and MMS against transformers, with small random weights."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxspeech import Batch, InputError, Padded
from jaxspeech.core.parameters import check_parameters
from jaxspeech.models.wav2vec2 import FAMILY
from jaxspeech.models.wav2vec2.weights import import_transformers
from jaxspeech.models.zoo import Bundle, open_model, open_unmerged, read_model
from jaxspeech.ops.attention.buckets import distance_buckets, scores_by_distance, scores_by_key
from jaxspeech.ops.attention.scores import Queries
from jaxspeech.testing import Contract
from jaxspeech.training.speech.start import model_settings
from tests.export.sources import random_bundle
from tests.export.test_transformers import LETTERS, assert_same_in_transformers
from tests.models.examples import RELATIVES
from tests.models.test_wav2vec2 import standardized, start_from
from tests.models.wav2vec2.folders import CLIP, FORMS, in_ci, ours, save, theirs, torch, transformers
from tests.training.runs import column, run, toy_command

peft = pytest.importorskip("peft")


def layer_outputs(encoder):
    """Returns a list that gains each layer's output whenever `encoder` runs."""
    seen = []
    for layer in encoder.layers:
        layer.register_forward_hook(
            lambda *call: seen.append(torch.atleast_3d(call[2][0]).squeeze().detach())
        )
    return seen


@pytest.mark.parametrize(
    ("form", "samples"),
    [
        *(pytest.param(*each.values, 24_321, marks=each.marks) for each in in_ci("wavlm-base")),
        # This is past the length at which attention takes its queries in blocks, and past the last bucket.
        pytest.param("wavlm-large", 290_000, marks=pytest.mark.long),
        pytest.param("xls-r", 290_000, marks=pytest.mark.long),
    ],
)
def test_logits_states_loss_and_gradients_match_each_clip_run_alone_in_float64(tmp_path, form, samples):
    oracle, generator = save(tmp_path, form).double(), np.random.default_rng(0)
    clips = [0.1 * generator.standard_normal(size, np.float32) + 0.02 for size in (samples, 9000)]
    labels = [np.array(row, np.int32) for row in ([0, 0, 2, 1], [3])]
    layers = layer_outputs(oracle.base_model.encoder)
    alone = [
        oracle(standardized(clip).double(), labels=torch.tensor(ids)[None])
        for clip, ids in zip(clips, labels, strict=True)
    ]
    sum(output.loss for output in alone).backward()
    bundle = open_model(str(tmp_path))
    structure = bundle.structure()
    batch = Batch(Padded.from_rows(clips, samples + 1700), Padded.from_rows(labels), np.arange(2))

    def total(parameters):
        model = structure.bind(parameters)
        return model.loss(batch).terms["ctc"].total, (model(batch.audio), model.encoder_states(batch.audio))

    (loss, (logits, states)), gradients = jax.jit(jax.value_and_grad(total, has_aux=True))(bundle.parameters)
    errors = dict.fromkeys(("logits", "states", "gradients"), 0.0)
    for row, (output, frames) in enumerate(zip(alone, logits.lengths, strict=True)):
        expected = output.logits[0].detach().numpy(), np.stack(layers[3 * row : 3 * row + 3])
        found = logits.values[row, :frames], states.by_layer[1:, row, :frames]
        for name, own, other in zip(errors, found, expected, strict=False):
            errors[name] = max(errors[name], abs(np.asarray(own) - other).max())
    errors["loss"] = abs(float(loss) / sum(output.loss.item() for output in alone) - 1)
    # Saved as weights, the oracle's gradients come through the mapping that the logits just proved.
    for parameter in oracle.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    oracle.save_pretrained(tmp_path)
    expected = import_transformers(tmp_path).parameters
    # Softmax ignores the keys' bias, so its gradient is only rounding.
    for name in structure.trainable() - {"mask_vector", "blocks.attention.key.bias"}:
        error = abs(gradients[name] - expected[name]).max() / abs(expected[name]).max()
        errors["gradients"] = max(errors["gradients"], error)
    print(form, samples, {name: f"{error:.1e}" for name, error in errors.items()})
    assert errors["logits"] < 1e-4 and errors["states"] < 2e-4
    assert errors["loss"] < 1e-5 and errors["gradients"] < 2e-3


@pytest.mark.parametrize(("buckets", "farthest"), [(320, 800), (16, 16), (32, 128), (13, 81), (4, 2)])
def test_each_distance_has_the_bucket_that_transformers_gives_it(buckets, farthest):
    oracle = transformers.models.wavlm.modeling_wavlm.WavLMAttention(4, 2, 0.0, buckets, farthest)
    offsets = np.arange(-3 * farthest, 3 * farthest)
    found = distance_buckets(buckets, farthest)[offsets.clip(-farthest, farthest) + farthest]
    np.testing.assert_array_equal(found, oracle._relative_positions_bucket(torch.tensor(offsets)))


def test_a_block_of_queries_gets_its_rows_of_the_square_of_biases():
    oracle = transformers.models.wavlm.modeling_wavlm.WavLMAttention(4, 2, 0.0, 8, 5)
    table, square = oracle.rel_attn_embed.weight.detach().numpy(), oracle.compute_bias(11, 11).detach()
    rows = jax.jit(lambda first: scores_by_key(scores_by_distance(table, 5, 11), Queries(first, 4))[0])
    np.testing.assert_array_equal(np.concatenate([rows(first) for first in (0, 4, 8)], 1)[:, :11], square)


@pytest.mark.parametrize(
    ("form", "head"),
    [
        ("distilhubert", "Model"),
        ("hubert-batch-norm", "Model"),
        ("wavlm-base", "Model"),
        ("xls-r", "ForPreTraining"),
    ],
)
def test_a_sharded_encoder_without_a_head_is_read_whole_and_can_be_fine_tuned(tmp_path, caplog, form, head):
    save(tmp_path, form, head, shard="10kB", codevector_dim=4, num_codevectors_per_group=3)
    assert (tmp_path / "model.safetensors.index.json").exists()
    with pytest.raises(InputError, match="no CTC head"):
        open_model(str(tmp_path))
    assert start_from(tmp_path, ["xyz"], "auto")[1]["head.kernel"].shape == (16, 5)
    assert "does not use" not in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("form", FORMS)
def test_an_encoder_without_a_head_gives_transformers_last_hidden_state(tmp_path, form):
    expected = save(tmp_path, form, "Model")(standardized(CLIP)).last_hidden_state.detach()
    family, read = read_model(str(tmp_path))
    structure = Bundle(family, read.config, LETTERS, {}).structure()
    parameters = structure.initialize(0, ["head.kernel", "head.bias"]) | read.parameters
    check_parameters(form, parameters, structure.shapes)
    states = jax.jit(lambda audio: structure.bind(parameters).encoder_states(audio))(Padded.from_rows([CLIP]))
    np.testing.assert_allclose(states.final.values, expected, atol=1e-4)


def test_a_pretrained_encoder_whose_config_asks_for_adapters_gets_ones_that_add_nothing(tmp_path):
    model = save(tmp_path, "xls-r", "Model")
    model.config.adapter_attn_dim = 3
    model.config.save_pretrained(tmp_path)
    parameters = start_from(tmp_path, ["xyz"], "auto")[1]
    assert parameters["blocks.adapter.reduce.kernel"].any()
    assert not any(parameters[f"blocks.adapter.restore.{name}"].any() for name in ("kernel", "bias"))


def test_settings_that_transformers_ignores_for_a_variant_are_ignored_here(tmp_path):
    save(tmp_path, "wavlm-large", adapter_attn_dim=3, feat_proj_layer_norm=False)
    config = open_unmerged(str(tmp_path)).config
    assert (config.variant, config.adapter_width, config.projection_norm) == ("wavlm", 0, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"projection_norm": False}, "only the variant hubert"),
        ({"relative_distance": 80}, "under 4 times relative_distance"),
        ({"adapter_width": 4}, "needs norm_first"),
        ({"language": "fra"}, "for a model with adapters"),
        ({"base_language": "fra"}, "needs language"),
        ({"adapter_width": 4, "norm_first": True, "language": "a/b"}, "not a language's code"),
    ],
)
def test_settings_that_no_released_form_has_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        model_settings({"family": "wav2vec2"} | settings)


@pytest.mark.long
@pytest.mark.parametrize("name", RELATIVES)
def test_the_forms_for_accelerators_follow_the_policy(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    Contract(FAMILY.model(RELATIVES[name][1], 7, 2)).product_dtypes()


@pytest.mark.long
@pytest.mark.parametrize("name", RELATIVES)
def test_an_export_gives_our_logits_and_text_in_transformers(name, tmp_path):
    random_bundle(*RELATIVES[name], LETTERS).save(tmp_path / "model")
    assert_same_in_transformers(tmp_path / "model", tmp_path / "export")
    assert open_unmerged(str(tmp_path / "export")).config == replace(RELATIVES[name][1], language=None)


@pytest.mark.long
@pytest.mark.parametrize("name", RELATIVES)
@pytest.mark.parametrize("kind", ["onnx", "onnx --int8", "jax"])
def test_an_export_for_another_runtime_passes_its_own_check(name, kind, tmp_path):
    random_bundle(*RELATIVES[name], LETTERS).save(tmp_path / "model")
    result = run("export", tmp_path / "model", "--format", *kind.split(), "-o", tmp_path / "export")
    assert result.status == 0, result.err


@pytest.mark.long
@pytest.mark.parametrize("form", ["distilhubert", "wavlm-base", "mms"])
def test_pefts_adapter_on_every_linear_layer_gives_its_logits_here_and_when_sent_back(tmp_path, form):
    save(tmp_path / "base", form)

    def base():
        return transformers.AutoModelForCTC.from_pretrained(tmp_path / "base")

    targets = r".*\.(\w+_proj|\w+_dense|projection|linear_\d|gru_rel_pos_linear)"
    model = peft.get_peft_model(base(), peft.LoraConfig(r=2, target_modules=targets))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained(tmp_path / "peft")
    unmerged, expected = theirs(model), theirs(model.merge_and_unload())
    np.testing.assert_allclose(ours(open_model(str(tmp_path / "peft"))), expected, atol=1e-4)
    result = run("export", tmp_path / "peft", "--format", "peft", "-o", tmp_path / "back")
    needs_merging = abs(unmerged - expected).max() > 0.01
    assert result.status == 0 and ("merge_and_unload" in result.err) == needs_merging == (
        form == "wavlm-base"
    )
    back = peft.PeftModel.from_pretrained(base(), tmp_path / "back").merge_and_unload()
    np.testing.assert_allclose(theirs(back), expected, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("form", "setting"),
    [
        ("wavlm-base", "precision=f16"),
        ("wavlm-large", "lora.rank=2"),
        ("hubert-batch-norm", "precision=bf16"),
    ],
)
def test_an_encoder_is_fine_tuned_and_exported(tmp_path, form, setting):
    save(tmp_path / "base", form, "Model")
    settings = [f"init={tmp_path / 'base'}", f"model.family={FAMILY.name}", setting, "train.steps=15"]
    result = run(*toy_command(tmp_path / "data"), *settings, f"output={tmp_path / 'run'}")
    assert result.status == 0, result.err
    losses = column(tmp_path / "run")
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    assert run("export", tmp_path / "run", "--format", "transformers", "-o", tmp_path / "out").status == 0
    exported = transformers.AutoModelForCTC.from_pretrained(tmp_path / "out")
    np.testing.assert_allclose(theirs(exported), ours(open_model(str(tmp_path / "run"))), atol=1e-4)
