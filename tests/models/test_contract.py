import jax
import pytest

from jaxspeech.testing import CHECKS, Contract
from jaxspeech.zoo import FAMILIES

EXAMPLES = {
    f"{name}{index}": (family, config)
    for name, family in FAMILIES.items()
    for index, config in enumerate(family.examples)
}


@pytest.fixture(scope="module", params=EXAMPLES)
def contract(request):
    family, config = EXAMPLES[request.param]
    return Contract(family.model(config, 7, 2))


@pytest.mark.parametrize("check", CHECKS)
def test_every_family_passes_the_contract(contract, check):
    getattr(contract, check)()


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_forms_for_accelerators_follow_the_policy_too(example, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    family, config = EXAMPLES[example]
    Contract(family.model(config, 7, 2)).product_dtypes()
