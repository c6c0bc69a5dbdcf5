"""A folder of Orbax checkpoints, each named for its step."""

import errno
import os
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array

from jaxspeech.core.errors import InputError, OutOfReach, first_line
from jaxspeech.io.files import exists, folder_names, remove_folder
from jaxspeech.io.loading import Position
from jaxspeech.io.remote import is_remote, remote_errors
from jaxspeech.io.text_files import read_json
from jaxspeech.training.memory import is_out_of_memory

# Orbax renames a finished checkpoint into place. In a bucket it cannot, and writes this file last.
_COMMITTED = "commit_success.txt"
_UNFINISHED = (".orbax-checkpoint-tmp", ".removing")
_SIGNS_OF_DAMAGE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR)

Shapes = Mapping[str, tuple[int, ...]]


class Damaged(InputError):
    """Raised for a checkpoint whose files are missing, unreadable or changed since they were saved."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        """Returns the steps of the complete checkpoints, in ascending order."""
        return sorted(int(name) for name in folder_names(self.folder) if self._is_complete(name))

    def path(self, step: int) -> Path:
        return self.folder / str(step)

    def start_saving(self, step: int, arrays: dict[str, Any], position: Position) -> ocp.AsyncCheckpointer:
        """Copies the arrays to host memory, and starts to write them in the background.

        Call `close()` on the returned checkpointer to wait for the write to finish.
        """
        notes = position._asdict() | {"checksums": checksums(arrays)}
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), position=ocp.args.JsonSave(notes))
        handler = ocp.CompositeCheckpointHandler(
            arrays=ocp.PyTreeCheckpointHandler(use_compression=False),  # trained floats barely shrink
            position=ocp.JsonCheckpointHandler(),
        )
        checkpointer = ocp.AsyncCheckpointer(handler)
        checkpointer.save(_absolute(self.path(step)), items)
        return checkpointer

    def read(self, step: int, wanted: dict[str, Any]) -> tuple[dict[str, Any], Position, dict[str, int]]:
        """Returns a checkpoint's arrays, its position in the training data and its saved checksums.

        `wanted` gives the shape, dtype and sharding of each array to read. Missing or corrupt files raise
        `Damaged`. Each host reads on its own, without waiting for the others.
        """
        path, placement = self.path(step), ocp.checkpoint_utils.construct_restore_args(wanted)
        arguments = ocp.args.PyTreeRestore(wanted, restore_args=placement, partial_restore=True)
        try:
            notes = read_json(path / "position" / "metadata")
            with remote_errors(self.folder):
                arrays = ocp.PyTreeCheckpointHandler().restore(_absolute(path / "arrays"), args=arguments)
            if not all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)):
                raise InputError("some arrays are missing")
            position = Position(int(notes["epoch"]), int(notes["batch"]))
            return arrays, position, dict(notes.get("checksums", {}))
        except OutOfReach:
            raise
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            if is_out_of_memory(error) or _system_error(error) not in _SIGNS_OF_DAMAGE:
                raise OutOfReach(f"{path}: cannot be restored ({storage_cause(error)})") from error
            # The libraries' own messages describe their internals, and not the file.
            cause = (
                error if isinstance(error, InputError) else "a file of it is missing, cut short or corrupt"
            )
            raise Damaged(f"{path}: cannot be restored ({cause})") from error

    def weights(self, step: int, trained: Shapes, frozen: Shapes) -> dict[str, Any]:
        """Reads a checkpoint's parameters into host memory, and verifies their checksums.

        `trained` and `frozen` give the name and shape of each parameter to read.
        """
        device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        own, others = (
            {name: jax.ShapeDtypeStruct(shape, np.float32, sharding=device) for name, shape in shapes.items()}
            for shapes in (trained, frozen)
        )
        wanted = {"state": {"trained": own}} | ({"frozen": others} if others else {})
        arrays, _, saved = self.read(step, wanted)
        self.verify(step, arrays, saved)
        return dict(jax.device_get(arrays["state"]["trained"] | arrays.get("frozen", {})))

    def verify(self, step: int, arrays: dict[str, Any], saved: dict[str, int]) -> None:
        """Raises `Damaged` if an array's checksum differs from the one in `saved`.

        An array with no saved checksum passes, because the oldest checkpoint format stored none.
        """
        if wrong := [name for name, found in checksums(arrays).items() if saved.get(name, found) != found]:
            raise Damaged(f"{self.path(step)}: cannot be restored ({wrong[0]} is not as it was saved)")

    def remove_all_but(self, kept: Container[int]) -> None:
        """Deletes unfinished checkpoints and those whose step is not in `kept`.

        A checkpoint is marked as incomplete before its files are removed, so that a crash cannot leave a
        half-deleted one that looks complete.
        """
        for name in folder_names(self.folder):
            path = self.folder / name
            if not self._is_complete(name):
                if name.isdecimal() or any(mark in name for mark in _UNFINISHED):
                    remove_folder(path)
            elif int(name) not in kept:
                if is_remote(path):
                    with remote_errors(path):
                        (path / _COMMITTED).unlink()
                else:
                    remove_folder(doomed := path.with_suffix(".removing"))
                    path = path.rename(doomed)
                remove_folder(path)

    def _is_complete(self, name: str) -> bool:
        return name.isdecimal() and (not is_remote(self.folder) or exists(self.folder / name / _COMMITTED))


def described(arrays: Any) -> Any:
    """Returns each array's shape, dtype and sharding, which is what `Checkpoints.read` wants."""
    return jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding), arrays
    )


def checksums(arrays: dict[str, Any]) -> dict[str, int]:
    """Returns a sharding-independent checksum of each array, as Orbax does not detect corruption."""
    paths, leaves = zip(*jax.tree.leaves_with_path(arrays), strict=True)
    names = [jax.tree_util.keystr(path, simple=True, separator="/") for path in paths]
    return dict(zip(names, map(int, jax.device_get(_word_sums(leaves))), strict=True))


@jax.jit
def _word_sums(leaves: tuple[Array, ...]) -> list[Array]:
    return [_words(leaf).sum(dtype=jnp.uint32) for leaf in leaves]


def _words(leaf: Array) -> Array:
    """Returns an array's bits as unsigned integers. A user's optimiser may hold keys, flags or halves."""
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return leaf if leaf.dtype == bool else leaf.view(f"uint{8 * min(leaf.dtype.itemsize, 4)}")


def storage_cause(error: Exception) -> str:
    """Returns a short cause for a storage error: the OS's message, or else the error's first sentence."""
    if is_out_of_memory(error):
        return "out of memory"
    if code := _system_error(error):
        return os.strerror(code)
    return re.split(r"\. | \[", first_line(error))[0][:200]


def _system_error(error: BaseException | None) -> Any:
    """Finds the errno in an exception, its message or its causes; None if there is none."""
    if error is None or isinstance(error, OSError):
        return getattr(error, "errno", None)
    code = re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error))
    return int(code[1] or code[2]) if code else _system_error(error.__cause__)


def _absolute(path: Path) -> epath.Path:
    return epath.Path(path if is_remote(path) else path.resolve())
