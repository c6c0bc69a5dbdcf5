import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from jaxspeech.cli.huge_pages import restart_with_huge_pages
restart_with_huge_pages()
print(os.environ["GLIBC_TUNABLES"], sys.argv[1:])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "glibc.malloc.hugetlb=1"),
        ("glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
        ("glibc.malloc.perturb=0", "glibc.malloc.perturb=0:glibc.malloc.hugetlb=1"),
    ],
)
def test_the_restart_keeps_the_arguments_and_the_users_settings(given, expected):
    command, environment = [sys.executable, "-c", PROGRAM, "a b"], os.environ | {"GLIBC_TUNABLES": given}
    assert subprocess.check_output(command, env=environment, text=True, timeout=60) == f"{expected} ['a b']\n"
