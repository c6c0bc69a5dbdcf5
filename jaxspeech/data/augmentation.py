"""Augments training audio with reverberation, noise, a telephone's band and gain, each drawn at random."""

import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from jaxspeech.core.bounds import Share
from jaxspeech.core.errors import InputError, located
from jaxspeech.data.audio import read_start
from jaxspeech.data.corpus import fingerprint
from jaxspeech.data.effects import in_telephone_band, reverberated, with_noise
from jaxspeech.data.manifest import read_manifest
from jaxspeech.data.utterance import Clip, Utterance
from jaxspeech.io.files import user_path

_log = logging.getLogger(__name__)

# It takes a clip's samples, their rate and a generator of random numbers, and returns the changed samples.
Effect: TypeAlias = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]

_LONGEST_RESPONSE_SECONDS = 4
# A span of noise must hold some samples at any rate, however short the clip is.
_SHORTEST_SPAN_SECONDS = 0.01


def _as_range(value: object) -> object:
    ends = value if isinstance(value, list | tuple) else [value]
    if len(ends) not in (1, 2):
        raise ValueError("it should be a number of decibels, or a range as in [5,20]")
    return ends[0], ends[-1]


_Decibels = Annotated[float, Field(ge=-60, le=60)]
_Range = Annotated[
    tuple[_Decibels, _Decibels], BeforeValidator(_as_range), AfterValidator(lambda ends: tuple(sorted(ends)))
]


@dataclass(frozen=True)
class AugmentConfig:
    noise: str | None = None
    noise_share: Share = 0.5
    snr_db: _Range = (5.0, 20.0)
    reverb: str | None = None
    reverb_share: Share = 0.3
    telephone_share: Share = 0.0
    gain_db: _Range = (0.0, 0.0)


class Sounds:
    """Recordings of noise, or impulse responses, from a folder or any other data set."""

    def __init__(self, name: str) -> None:
        listed = read_manifest(user_path(name), labelled=False)
        if listed.problems:  # If a file were left out, every draw would differ once it was mended.
            raise InputError(f"{listed.problems[0]}; mend or remove it ({len(listed.problems)} in all)")
        self.rows: Sequence[Utterance] = listed.utterances
        self._ends = np.cumsum([row.seconds for row in self.rows])

    def __str__(self) -> str:
        return f"{len(self.rows)} recordings, {self._ends[-1] / 60:.1f} minutes"

    def stretch(self, length: int, sample_rate: int, random: np.random.Generator) -> np.ndarray:
        """Returns up to `length` samples from a random place. Long recordings are drawn more often."""
        row = self.rows[int(self._ends.searchsorted(random.uniform(0, self._ends[-1])))]
        seconds = min(max(length / sample_rate, _SHORTEST_SPAN_SECONDS), row.seconds)
        start = row.clip.start + random.uniform(0, row.seconds - seconds)
        return _read(row, replace(row.clip, start=start, end=start + seconds), sample_rate, length)

    def response(self, sample_rate: int, random: np.random.Generator) -> np.ndarray:
        row = self.rows[int(random.integers(len(self.rows)))]
        # The mix of an array's microphones is the response of no real place in the room.
        clip = replace(row.clip, channels=row.clip.channels or (0,))
        return _read(row, clip, sample_rate, _LONGEST_RESPONSE_SECONDS * sample_rate)


class Augmentation:
    """Applies the effects that `config` asks for, in the order in which they befall real speech."""

    def __init__(self, config: AugmentConfig) -> None:
        self._config = config
        self._sounds: dict[str, Sounds] = {}
        for key, name in (("noise", config.noise), ("reverb", config.reverb)):
            if name is not None:
                with located(f"augment.{key}"):
                    self._sounds[key] = Sounds(name)
        for key, needed in (("noise_share", "noise"), ("snr_db", "noise"), ("reverb_share", "reverb")):
            if needed not in self._sounds and getattr(config, key) != getattr(AugmentConfig, key):
                _log.warning("augment.%s has no effect without augment.%s=FOLDER", key, needed)

    @property
    def fingerprints(self) -> dict[str, str]:
        return {key: fingerprint(sounds.rows) for key, sounds in self._sounds.items()}

    def described(self) -> Iterator[str]:
        """Yields a phrase for each effect that is on."""
        config, sounds = self._config, self._sounds
        if "reverb" in sounds:
            yield f"reverberation on {config.reverb_share:.0%} ({len(sounds['reverb'].rows)} responses)"
        if "noise" in sounds:
            low, high = config.snr_db
            yield f"noise on {config.noise_share:.0%} at {low:g} to {high:g} dB SNR ({sounds['noise']})"
        if config.telephone_share:
            yield f"a telephone's band on {config.telephone_share:.0%}"
        if any(config.gain_db):
            yield "a gain of {:g} to {:g} dB".format(*config.gain_db)

    def __call__(self, samples: np.ndarray, sample_rate: int, key: Sequence[int]) -> np.ndarray:
        """Augments one clip. The integers of `key` decide every draw."""
        config, sounds = self._config, self._sounds
        if "reverb" in sounds and (random := keyed(key, "reverb")).random() < config.reverb_share:
            samples = reverberated(samples, sounds["reverb"].response(sample_rate, random))
        if "noise" in sounds and (random := keyed(key, "noise")).random() < config.noise_share:
            noise = sounds["noise"].stretch(len(samples), sample_rate, random)
            samples = with_noise(samples, noise, random.uniform(*config.snr_db))
        if config.telephone_share and keyed(key, "telephone").random() < config.telephone_share:
            samples = in_telephone_band(samples, sample_rate)
        if any(config.gain_db):
            samples = samples * np.float32(10 ** (keyed(key, "gain").uniform(*config.gain_db) / 20))
        return samples


def keyed(key: Sequence[int], effect: str) -> np.random.Generator:
    """Returns an effect's own generator, so that switching one effect on changes no other's draws."""
    return np.random.default_rng([*key, zlib.crc32(effect.encode())])


def _read(row: Utterance, clip: Clip, sample_rate: int, most: int) -> np.ndarray:
    with located(row.where):
        return read_start(clip, sample_rate, most)
