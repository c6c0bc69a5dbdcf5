"""Splits a corpus by speaker into training and held-out parts, deterministically and without a seed."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.data.utterance import Utterance
from jaxspeech.text.quoting import quote_some

# A run keeps the rule that it began with. Rule 1 held out a speaker only if within twice the share.
# Rules 1 and 2 chose single utterances by their files' names, which audio in memory lacks.
NEWEST_RULE = 3
_MOST_HELD_OUT = 2000
_LARGEST_SPEAKER = 0.2
_MOST_NAMED = 8


@dataclass(frozen=True)
class Split:
    """Utterances divided into training and validation sets.

    `speakers` lists the held-out speakers. If the split is not by speaker, `reason` says why not.
    """

    train: list[Utterance]
    valid: list[Utterance]
    speakers: tuple[str, ...] = ()
    reason: str = ""

    def describe(self) -> str:
        if not self.valid:
            return "nothing is held out for validation, as data.valid_share is too small for these rows"
        amount = f"{len(self.valid)} training utterances are held out for validation"
        if not self.speakers:
            return f"{amount}; not whole speakers, as {self.reason}"
        return f"{amount}: all those of {name_speakers(self.speakers)}"


def name_speakers(speakers: Sequence[str]) -> str:
    noun = "speakers" if len(speakers) > 1 else "speaker"
    return f"{noun} {quote_some(speakers, _MOST_NAMED, counting=True)}"


def hold_out(utterances: Sequence[Utterance], share: float, rule: int = NEWEST_RULE) -> Split:
    """Holds out about `share` of the utterances for validation, aiming for no more than 2,000.

    Whole speakers are held out if possible. Single utterances are held out instead if some rows name no
    speaker, or if every speaker has too many utterances to spare. `rule` is the version of this algorithm, so
    that a resumed run gets the split that it began with.
    """
    wanted = min(int(share * len(utterances)), _MOST_HELD_OUT)
    reason = why_not_by_speaker(utterances)
    if not reason and (held := _held_speakers(utterances, share, wanted, rule)) is not None:
        train, valid = _divided(utterances, held)
        return Split(train, valid, tuple(sorted({str(row.speaker) for row in valid})))
    held = _nearest(
        _groups(utterances, _nameless_keys() if rule > 2 else _utterance_key), wanted, len(utterances) - 1
    )
    return Split(*_divided(utterances, held), reason=reason or "the speakers are too few to spare one")


def why_not_by_speaker(utterances: Sequence[Utterance]) -> str | None:
    unnamed = sum(row.speaker is None for row in utterances)
    if unnamed:
        return f"{unnamed} of {len(utterances)} rows name no speaker"
    return "all rows have the same speaker" if len({row.speaker for row in utterances}) == 1 else None


def split_by_speaker(
    utterances: Sequence[Utterance], shares: Mapping[str, float]
) -> dict[str, list[Utterance]]:
    """Splits utterances into named parts, keeping each speaker in one part if there are several speakers.

    `shares` maps each held-out part's name to its fraction of the utterances. The rest is named `train`.
    """
    alone = len({row.speaker for row in utterances}) == 1
    groups = list(
        _groups(utterances, lambda row: _utterance_key(row) if alone else row.speaker or _utterance_key(row))
    )
    if len(groups) <= len(shares):
        what = "different utterance(s)" if why_not_by_speaker(utterances) else "speakers"
        raise InputError(f"{len(groups)} {what} cannot be split into {len(shares) + 1} parts")
    parts = {}
    for later, (name, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
        # The largest groups are kept back, one for each part that is still to come.
        kept = {group[0] for group in sorted(groups, key=len)[-later:]}
        free = [group for group in groups if group[0] not in kept]
        held = _nearest(free, round(share * len(utterances)), len(utterances)) or _smallest(free)
        parts[name] = [utterances[index] for index in sorted(held)]
        groups = [group for group in groups if group[0] not in held]
    return {"train": [utterances[index] for index in sorted(itertools.chain(*groups))], **parts}


def _held_speakers(utterances: Sequence[Utterance], share: float, wanted: int, rule: int) -> set[int] | None:
    groups = _speaker_groups(utterances)
    held = _nearest(groups, wanted, len(utterances) - 1)
    if rule == 1:
        return held if len(groups) * share >= 1 else None
    if 2 * len(held) < wanted:  # Another speaker exceeds the share, but may be small enough to spare.
        most = min(_LARGEST_SPEAKER * len(utterances), 2 * _MOST_HELD_OUT)
        held = _smallest(group for group in groups if group[0] not in held and len(group) <= most)
    return held or None


def _nearest(groups: Iterable[list[int]], wanted: int, most: int) -> set[int]:
    """Greedily picks whole groups of indices, and returns their union: about `wanted`, at most `most`."""
    held: set[int] = set()
    for group in groups:
        if len(held) >= wanted:
            break
        if len(group) <= 2 * (wanted - len(held)) and len(held) + len(group) <= most:
            held.update(group)
    return held


def _smallest(groups: Iterable[list[int]]) -> set[int]:
    smallest: list[int] = min(groups, key=len, default=[])
    return set(smallest)


def _utterance_key(row: Utterance) -> str:
    """Returns a key that copies of one row share, so that they stay on the same side of a split."""
    return f"{row.file_name} {row.text}"


def _nameless_keys() -> Callable[[Utterance], str]:
    """Returns a function like `_utterance_key`, whose keys stay the same if the audio files are renamed.

    Different recordings of the same text and duration are numbered in the order in which they are met.
    """
    met = defaultdict[str, dict[str, int]](dict)

    def key(row: Utterance) -> str:
        files = met[said := f"{row.seconds:.3f} {row.text}"]
        return f"{files.setdefault(row.file_name, len(files))} {said}"

    return key


def _divided(utterances: Sequence[Utterance], held: set[int]) -> tuple[list[Utterance], list[Utterance]]:
    train = [utterance for index, utterance in enumerate(utterances) if index not in held]
    return train, [utterances[index] for index in sorted(held)]


def _speaker_groups(utterances: Sequence[Utterance]) -> list[list[int]]:
    """Returns the `_groups` by speaker. Speakers are few, so it is quicker to hash each name only once."""
    groups = defaultdict[str, list[int]](list)
    for index, row in enumerate(utterances):
        groups[str(row.speaker)].append(index)
    return [groups[name] for name in sorted(groups, key=lambda name: (_checksum(name), name))]


def _checksum(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def _groups(utterances: Sequence[Utterance], name: Callable[[Utterance], str]) -> Iterator[list[int]]:
    """Groups utterance indices by `name`, and yields the groups in a fixed pseudo-random order."""
    checksums = np.fromiter(map(_checksum, map(name, utterances)), np.uint32)
    for _, alike in itertools.groupby(map(int, checksums.argsort()), checksums.__getitem__):
        named = sorted((name(utterances[index]), index) for index in alike)
        for _, group in itertools.groupby(named, lambda pair: pair[0]):
            yield [index for _, index in group]
