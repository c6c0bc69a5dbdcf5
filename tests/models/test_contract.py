import jax
import pytest

from jaxspeech.testing import CHECKS, Contract
from tests.models.examples import EXAMPLES, with_variants


@pytest.fixture(scope="module", params=with_variants(slow=["hybrid0", "paraformer1"], long=["hybrid1"]))
def contract(request):
    family, config = request.param
    return Contract(family.model(config, 7, 2))


@pytest.mark.parametrize("check", CHECKS)
def test_every_family_passes_the_contract(contract, check):
    getattr(contract, check)()


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_the_forms_for_accelerators_follow_the_policy_too(example, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    family, config = example
    Contract(family.model(config, 7, 2)).product_dtypes()
