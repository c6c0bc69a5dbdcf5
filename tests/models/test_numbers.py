"""Half precision, huge logits, and labels that the output layer lacks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core
from scipy.special import log_softmax, rel_entr

from jaxspeech import Bigram, Graph, Keys, Padded, forward_backward, mmi_loss
from jaxspeech.core.lora import Lora
from jaxspeech.core.parameters import Structure
from jaxspeech.core.policy import Precision
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.nn.lora import merged
from jaxspeech.ops.attention.attend import attend
from jaxspeech.ops.attention.scores import Scores
from jaxspeech.ops.labels import smoothed_divergence
from jaxspeech.testing import CHECKS, Contract, ContractError
from tests.test_testing import Sound
from tests.training.test_trainer import make_batch

# What softmax, the losses, norm statistics and CIF are made of.
DELICATE = {"exp", "log", "log1p", "rsqrt", "sqrt", "cumsum", "reduce_sum", "reduce_max"}


def delicate_dtypes(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name in DELICATE:
            yield equation.invars[0].aval.dtype.name
        for inner in core.jaxprs_in_params(equation.params):
            yield from delicate_dtypes(inner)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_softmax_losses_norms_and_sums_are_float32_under_a_half_policy(family):
    model = family.model(family.examples[0], 5, 0)
    structure, batch = Structure(model, Precision.parse("f16")), make_batch(model.sample_rate)
    program = jax.make_jaxpr(
        lambda parameters, rows: structure.bind(parameters).loss(rows, Keys.derive(0, 0, rows.numbers))
    )(parameters := structure.initialize(0), model.needs.zeros_in(batch))
    assert {name for name in delicate_dtypes(program.jaxpr) if "float" in name} == {"float32"}
    assert {value.dtype.name for value in parameters.values()} == {"float32"}


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_a_query_that_may_see_nothing_has_zero_values_and_gradients_in_half_precision(precision):
    scores, values = np.random.default_rng(0).standard_normal((2, 2, 1, 3, 3), np.float32)
    mask, allowed = np.array([[False] * 3, [True] * 3]), np.tri(3, k=-1, dtype=bool)[None]
    policy = Precision.parse(precision).policy_at("")

    def total(scores, values):
        given = Scores(scores, jnp.broadcast_to(jnp.eye(3), scores.shape))
        mixed = attend(given, values, jnp.asarray(mask), policy, allowed=jnp.asarray(allowed))
        return mixed.sum(), mixed

    gradients, mixed = jax.device_get(jax.jit(jax.grad(total, (0, 1), has_aux=True))(100 * scores, values))
    assert all(np.isfinite(each).all() and not each[0].any() for each in (*gradients, mixed))
    assert not mixed[1, :, 0].any() and not gradients[0][1, :, 0].any() and mixed[1, :, 1].all()


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e7, 0), (1, 1e7), (0, -1e30)])
def test_the_attention_loss_of_huge_logits_is_the_divergence_in_float64(scale, shift):
    generator = np.random.default_rng(0)
    logits = np.float32(scale * generator.standard_normal((20, 1, 50)) + shift)
    targets = Padded(generator.integers(50, size=(20, 1), dtype=np.int32), np.ones(20, np.int32))
    wanted = np.where(np.arange(50) == targets.values[..., None], 0.9, 0.1 / 49)
    expected = (rel_entr(wanted, 1) - wanted * log_softmax(logits.astype(float), axis=-1)).sum(axis=(1, 2))
    found = jax.jit(smoothed_divergence, static_argnums=2)(logits, targets, 0.1)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_graph_with_a_unit_beyond_the_scores_is_refused():
    scores = Padded.from_rows([np.zeros((4, 3), np.float32)])
    graph = Graph.from_arcs([([(0, 1, 1, 0.0), (1, 2, 3, 0.0)], {2: 0.0})])
    bigram = Bigram.from_log_probabilities(np.zeros((3, 3)))
    for function in (lambda each: forward_backward(each, graph), lambda each: mmi_loss(each, graph, bigram)):
        with pytest.raises(ValueError, match="unit 3, but the scores have only 3 units"):
            jax.eval_shape(function, scores)


def test_an_update_too_small_for_a_half_base_survives_the_merge():
    layer = {"kernel": np.ones((1, 1), jnp.bfloat16), "lora.down": [[2**-6]], "lora.up": [[2**-6]]}
    whole = merged({f"a.{name}": value for name, value in layer.items()}, Lora(rank=1, alpha=1.0))
    assert {name: value.item() for name, value in whole.items()} == {"a.kernel": 1 + 2**-12}


class DividesByLoudness(Sound):
    def clean(self, audio):
        return audio.filled() / abs(audio.filled()).max(axis=1, keepdims=True)


class CountsFramesBelowZero(Sound):
    def output_lengths(self, lengths):
        return (lengths - 40) // 20 + 1


@pytest.mark.parametrize(
    ("broken", "symptom"),
    [(DividesByLoudness, "silence gave NaN"), (CountsFramesBelowZero, "short clips gave a negative number")],
)
def test_the_contract_finds_a_model_that_fails_on_silence_or_a_short_clip(broken, symptom):
    with pytest.raises(ContractError, match=symptom):
        Contract(broken()).hard_rows()


def test_check_model_asks_no_more_of_users_models_than_it_did():
    released = ("padding", "batch_neighbours", "empty_rows", "counts", "product_dtypes", "half_precision")
    assert released == CHECKS
