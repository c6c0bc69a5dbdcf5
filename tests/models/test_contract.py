import jax
import pytest

from jaxspeech.testing import CHECKS, Contract
from tests.models.examples import EXAMPLES, WITH_VARIANTS


@pytest.fixture(scope="module", params=WITH_VARIANTS)
def contract(request):
    family, config = request.param
    return Contract(family.model(config, 7, 2))


@pytest.mark.parametrize("check", CHECKS)
def test_every_family_passes_the_contract(contract, check):
    getattr(contract, check)()


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_forms_for_accelerators_follow_the_policy_too(example, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    family, config = example
    Contract(family.model(config, 7, 2)).product_dtypes()
