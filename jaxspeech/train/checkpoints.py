"""Orbax checkpoints of a trainer and its place in the data."""

from pathlib import Path
from typing import Any, Self

import jax
import orbax.checkpoint as ocp

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.data.plan import Position
from jaxspeech.train.trainer import Trainer

_KEPT = 2


def saved_steps(folder: Path) -> int:
    """The step of the latest complete checkpoint, or zero."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=0)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    def save(self, trainer: Trainer, position: Position) -> None:
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(_arrays(trainer)), position=ocp.args.JsonSave(position._asdict())
        )
        try:
            self._manager.save(int(trainer.state.step), args=items, force=True)
        except (OSError, ValueError) as error:
            raise InputError(f"{self._folder}: cannot save a checkpoint: {first_line(error)}") from error

    def restore(self, trainer: Trainer) -> Position:
        """Loads the latest checkpoint, if there is one, onto the trainer's devices."""
        if (step := self._manager.latest_step()) is None:
            return Position()
        wanted = jax.tree.map(ocp.utils.to_shape_dtype_struct, _arrays(trainer))
        items = ocp.args.Composite(arrays=ocp.args.StandardRestore(wanted), position=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(step, args=items)
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            raise InputError(
                f"{self._folder / str(step)}: cannot be restored ({first_line(error)[:200]}); "
                "move it away to resume from the checkpoint before"
            ) from error
        trainer.state, trainer.frozen = restored.arrays["state"], restored.arrays["frozen"]
        return Position(**restored.position)


def _arrays(trainer: Trainer) -> dict[str, Any]:
    return {"state": trainer.state, "frozen": trainer.frozen}
