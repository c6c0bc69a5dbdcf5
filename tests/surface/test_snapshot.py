"""The public API, the commands and the config keys, against `snapshot.txt`."""

import pytest

from tests.surface.listing import present, python_facts, recorded


@pytest.fixture(scope="module")
def facts():
    return present()


def test_nothing_that_was_released_is_gone(facts):
    gone = "\n".join(sorted(recorded() - facts))
    assert not gone, f"This is a break: users rely on these, so keep them working.\n{gone}"


def test_all_that_is_public_is_in_the_snapshot(facts):
    new = "\n".join(sorted(facts - recorded()))
    assert not new, (
        f"These are new, and will be for ever. If so meant: python -m tests.surface.listing\n{new}"
    )


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, c=2, *, d=3: None, False),
        (lambda a, c=2, b=1: None, True),
        (lambda a, b: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
        (lambda first, b=1: None, True),
    ],
)
def test_a_signature_loses_a_fact_only_if_some_old_call_would_fail(later, breaks):
    assert bool(set(python_facts("f", lambda a, b=1: None)) - set(python_facts("f", later))) == breaks
