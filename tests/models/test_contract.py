import jax
import pytest

from jaxspeech.core.capabilities import offers
from jaxspeech.models.zoo import FAMILIES
from jaxspeech.testing import CAPABILITY_CHECKS, CHECKS, Contract, _compare, _poisoned
from tests.models.examples import first_in_ci, with_variants


@pytest.fixture(
    scope="module",
    params=with_variants(
        slow=["hybrid0", "paraformer0", "transducer0", "whisper0"],
        long=[
            "hybrid1",
            "paraformer1",
            "paraformer2",
            "tdnn_lstm0",
            "tdnn_lstm1",
            "wav2vec21",
            "transducer1",
            "transducer2",
        ],
    ),
)
def case(request):
    family, config = request.param
    model = family.model(config, 7, 2)
    return model, Contract(model)


@pytest.mark.parametrize("check", [*CHECKS, "hard_rows"])
def test_every_family_passes_the_contract(case, check):
    getattr(case[1], check)()


def test_nan_in_the_padding_changes_no_bit(case):
    contract = case[1]
    found = contract._run(contract._parameters, _poisoned(contract._batch([0, 1, 2])))
    _compare("padding", found, contract._reference, tolerance=0.0)


def test_every_capability_of_every_family_passes_its_check(case):
    model, contract = case
    offered = [check for capability, check in CAPABILITY_CHECKS.items() if offers(model, capability)]
    assert len(offered) >= 3
    for check in offered:
        check(contract)


def test_each_family_offers_what_the_manual_says():
    found = {
        name: {
            kind.__name__
            for kind in CAPABILITY_CHECKS
            if offers(family.model(family.examples[0], 7, 2), kind)
        }
        for name, family in FAMILIES.items()
    }
    ctc = {"Encodes", "Transcribes", "Aligns", "ScoresFrames"}
    assert found["conformer"] == found["wav2vec2"] == found["tdnn_lstm"] == ctc
    assert found["hybrid"] == ctc | {"DecodesWithCache"}
    assert found["paraformer"] == ctc - {"ScoresFrames"} | {"Streams"}
    assert found["transducer"] == ctc - {"ScoresFrames"} | {"PacksFrames"}
    assert found["whisper"] == ctc - {"ScoresFrames"}


@pytest.mark.parametrize("example", first_in_ci())
def test_the_forms_for_accelerators_follow_the_policy_too(example, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    family, config = example
    Contract(family.model(config, 7, 2)).product_dtypes()
