"""Augments each row of a loaded batch, with the config's effects and then with the user's own."""

from dataclasses import dataclass

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Batch
from jaxspeech.data.augmentation import Augmentation, Effect, keyed
from jaxspeech.data.examples import Examples
from jaxspeech.io.loading import Position


@dataclass(frozen=True)
class BatchAugmenter:
    """Augments batches in place. A row's draws depend only on the seed, the epoch and its utterance."""

    augmentation: Augmentation
    own: Effect | None
    examples: Examples
    sample_rate: int
    seed: int

    @property
    def description(self) -> str:
        """The effects that are on, or an empty string if none is."""
        return "; ".join([*self.augmentation.described(), *(["your own function"] if self.own else [])])

    def __call__(self, batch: Batch, position: Position) -> Batch:
        if not self.description:
            return batch
        values, lengths = np.asarray(batch.audio.values), np.asarray(batch.audio.lengths)
        for row in np.flatnonzero(lengths):
            number = int(batch.utterances[row])
            key = (self.seed, position.epoch, number + 1)
            samples = self.augmentation(values[row, : lengths[row]], self.sample_rate, key)
            if self.own:
                samples = self._with_own(self.own, samples, key, self.examples.utterances[number].where)
            values[row, : len(samples)] = samples
            values[row, len(samples) : lengths[row]] = 0
            lengths[row] = len(samples)
        return batch

    def _with_own(self, own: Effect, samples: np.ndarray, key: tuple[int, ...], where: str) -> np.ndarray:
        try:
            result = own(samples.copy(), self.sample_rate, keyed(key, "own"))
        except Exception as error:  # The user's own code runs here, so its traceback is worth having.
            error.add_note(f"This was `augment` on {where}.")
            raise
        changed = np.asarray(result)
        if changed.ndim != 1 or changed.dtype.kind != "f":
            found = f"{changed.dtype}{list(changed.shape)}" if changed.ndim else type(result).__name__
            raise InputError(f"{where}: augment returned {found}, not one channel of float samples")
        if not 0 < len(changed) <= len(samples):
            raise InputError(
                f"{where}: augment returned {len(changed)} samples for {len(samples)}; a clip may get "
                "shorter, but not empty or longer, so to slow speech down use data.speeds"
            )
        if not np.isfinite(changed).all():
            raise InputError(f"{where}: augment returned NaN or infinite samples")
        return changed
