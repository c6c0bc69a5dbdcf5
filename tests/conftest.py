import os
from pathlib import Path

import pytest

# Before JAX starts: the tests of several devices need four, and none may look for an accelerator.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(scope="session")
def speech():
    folder = os.environ.get("JAXSPEECH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real speech: set JAXSPEECH_TEST_DATA (see docs/testing.md)")
    return Path(folder).resolve()


def _fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))
