import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys, threading
from jaxspeech.train.allocator import keep_freed_memory
if sys.argv[1] == "keep":
    keep_freed_memory()

def step():
    bytearray(200_000_000)

thread = threading.Thread(target=step)
thread.start()
thread.join()
print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_large_block_freed_on_another_thread_stays_with_the_process():
    kept, plain = (
        int(subprocess.check_output([sys.executable, "-c", PROGRAM, mode])) for mode in ("keep", "plain")
    )
    assert plain < 100_000_000 < kept
