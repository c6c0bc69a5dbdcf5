"""A command hides the tracebacks that Orbax prints beside a failed save or restore."""

import subprocess
import sys

import pytest

PROGRAM = """
import gc, resource, sys
from pathlib import Path
from jaxspeech.cli import main

assert main(["average", sys.argv[1], "--output", sys.argv[1] + "/mean"]) == 1  # the muting outlasts it

import jax, jax.numpy as jnp, pytest
from jaxspeech.io.loading import Position
from jaxspeech.training.checkpoints import Checkpoints, Damaged

checkpoints = Checkpoints(Path(sys.argv[1]))
arrays = {f"w{index}": jnp.full((500, 1000), index, jnp.float32) for index in range(20)}
wanted = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=one.sharding), arrays)
checkpoints.start_saving(1, arrays, Position()).close()
checkpoints.read(1, wanted)

max(checkpoints.path(1).glob("arrays/ocdbt*/d/*"), key=lambda path: path.stat().st_size).write_bytes(b"x")
with pytest.raises(Damaged):
    checkpoints.read(1, wanted)
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
with pytest.raises(ValueError, match="File too large"):
    checkpoints.start_saving(2, arrays, Position()).close()
gc.collect()
"""


@pytest.mark.long
def test_in_a_command_a_damaged_checkpoint_or_a_full_disk_prints_no_traceback(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True, timeout=300
    )
    refusal = f"error: {tmp_path}: is not a run folder; it has no run.json\n"
    assert (done.returncode, done.stderr) == (0, refusal)
