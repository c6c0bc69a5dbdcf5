from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import Padded
from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Batch
from jaxspeech.core.parameters import Structure
from jaxspeech.core.term import Term
from jaxspeech.core.trainable import Losses
from jaxspeech.io.settings import parse_settings
from jaxspeech.models.transducer import FAMILY
from jaxspeech.models.transducer.config import PredictorConfig
from jaxspeech.models.transducer.model import Transducer

TDT, PRUNED = FAMILY.examples[:2]


@pytest.mark.parametrize(
    "predictor",
    [
        PredictorConfig(width=8),
        PredictorConfig("stateless", 8, taps=1),
        PredictorConfig("stateless", 8, taps=4),
    ],
)
def test_a_predictor_stepped_label_by_label_equals_its_whole_pass(predictor):
    structure = Structure(Transducer(replace(TDT, predictor=predictor), 7, 2))
    labels = np.array([[2, 1, 6, 0, 4, 4], [2, 5, 3, 3, 1, 0]], np.int32)

    @jax.jit
    def both(parameters):
        model = structure.bind(parameters)
        predictions = [model.first_prediction(2)]
        for column in labels.T[1:]:
            predictions.append(model.next_prediction(predictions[-1], column))
        whole = model.joint.states(model.predictor(Padded.from_rows(list(labels)), None))
        return jnp.stack([each.output for each in predictions], axis=1), whole

    np.testing.assert_allclose(*both(structure.initialize(0)), atol=1e-6)


@pytest.mark.parametrize(
    ("config", "most"),
    [(TDT, 20), (PRUNED, 10), (replace(TDT, tdt=replace(TDT.tdt, durations=(1, 2))), 1)],
)
def test_a_row_is_usable_up_to_the_labels_that_its_frames_can_hold(config, most):
    """16 feature frames give 2 frames at a factor of 8, and 5 at a causal factor of 4."""
    labels = Padded.from_rows([np.ones(size, np.int32) for size in (0, most, most + 1, 0)])
    usable = Transducer(config, 7, 2).usable(np.array([2560, 2560, 2560, 159], np.int32), labels)
    assert usable.tolist() == [True, True, False, False]


@pytest.mark.parametrize(("step", "simple", "pruned"), [(0, 1, 0.1), (1000, 0.75, 0.55), (9000, 0.5, 1)])
def test_the_pruned_loss_warms_up_without_changing_what_is_logged(step, simple, pruned, monkeypatch):
    model = Transducer(replace(PRUNED, ctc_weight=0), 7, 2)
    monkeypatch.setattr(
        Transducer, "loss", lambda _, totals, keys: Losses({name: Term(totals[name], 1) for name in totals})
    )

    def weighted(totals):
        terms = model.loss_in_step(totals, None, jnp.int32(step), None).terms
        return sum(weight * terms[name].total for name, weight in model.loss_weights().items())

    value, gradient = jax.value_and_grad(weighted)({"simple": jnp.float32(2), "pruned": jnp.float32(3)})
    assert (value, gradient["simple"], gradient["pruned"]) == pytest.approx((4, simple, pruned))


def test_a_row_too_long_for_ctc_counts_only_for_the_transducer():
    labels = Padded.from_rows([np.array([1, 3, 1, 3, 1, 3], np.int32), np.array([1], np.int32)])
    batch = Batch(Padded.from_rows([np.zeros(2560, np.float32)] * 2), labels, np.arange(2))
    assert Transducer(PRUNED, 7, 2).counts(batch) == {"simple": 7, "pruned": 7, "ctc": 1}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pruning": {"enabled": True}}, "pruning is for head rnnt"),
        ({"streaming": {"enabled": True}}, "set cmvn to global"),
        ({"head": "ctc", "ctc_weight": 0.3}, "leave it at 0"),
        ({"tdt": {"durations": [0, 2]}}, "include 1"),
        ({"encoder": {"subsampling": "6"}}, "2, 4 or 8"),
        ({"predictor": {"layers": 10**9}}, "model.predictor.layers .* less than or equal to 64"),
        ({"predictor": {"taps": 10**9}}, "model.predictor.taps .* less than or equal to 64"),
        ({"tdt": {"durations": [1, 10**9]}}, "model.tdt.durations .* less than or equal to 64"),
        ({"search": {"labels_per_frame": 10**9}}, "labels_per_frame .* less than or equal to 64"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        parse_settings(FAMILY.config, settings, "model.")
