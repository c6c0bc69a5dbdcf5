"""Writes utterances from any layout as JSON Lines manifests."""

import io
import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import soundfile

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio import probe, read_audio
from jaxspeech.data.layouts.parquet import is_unpacked
from jaxspeech.data.utterance import Clip, Utterance
from jaxspeech.io.files import make_folder, read_bytes, remove_folder, write_atomic
from jaxspeech.io.remote import is_remote

_HIGHEST_FLAC_RATE = 655_350


class ManifestWriter:
    """Writes JSON Lines manifests in `folder`.

    Audio with no file of its own, from a shell command, Parquet or tar, is saved in the folder `audio`.
    """

    def __init__(self, folder: Path, audio: Path, labelled: bool) -> None:
        self._folder, self._audio, self._labelled = folder, audio, labelled
        self._numbers = itertools.count()
        self._prefix = cache(self._folder_prefix)

    def write(
        self, manifests: Mapping[Path, Sequence[Utterance]], notes: Iterable[Mapping[str, object]] = ()
    ) -> int:
        """Writes each manifest, and returns how many ids were changed to keep all ids unique.

        `notes` has further keys for each row.
        """
        utterances = list(itertools.chain(*manifests.values()))
        ids = _unique([row.id for row in utterances])
        make_folder(self._folder)
        try:
            lines = iter(list(map(self._line, utterances, ids, itertools.chain(notes, itertools.repeat({})))))
        except BaseException:
            remove_folder(self._audio)  # A leftover folder would block the next try.
            raise
        for path, rows in manifests.items():
            write_atomic(path, *itertools.islice(lines, len(rows)))
        return sum(row.id != name for row, name in zip(utterances, ids, strict=True))

    def _line(self, utterance: Utterance, name: str, notes: Mapping[str, object]) -> bytes:
        clip = self._permanent_clip(utterance)
        row: dict[str, object] = {"id": name, "audio": self._prefix(clip.path.parent) + clip.path.name}
        if self._labelled:
            row["text"] = utterance.text
        if clip.start or clip.end is not None:
            row["offset"] = clip.start
        row["duration"] = round(utterance.seconds, 9)
        if clip.channels:
            row["channel"] = clip.channels[0] if len(clip.channels) == 1 else clip.channels
        if utterance.speaker is not None:
            row["speaker"] = utterance.speaker
        if utterance.language is not None:
            row["language"] = utterance.language
        row.update(notes)
        try:
            return f"{json.dumps(row, ensure_ascii=False)}\n".encode()
        except UnicodeEncodeError:  # A file name that is not UTF-8 can be written only with escapes.
            return f"{json.dumps(row)}\n".encode()

    def _permanent_clip(self, utterance: Utterance) -> Clip:
        clip = utterance.clip
        if clip.command is not None:
            try:
                return Clip(self._save_audio(*_encode_clip(clip)))
            except InputError as error:
                raise type(error)(f"{utterance.where}: {error}") from error
        if is_unpacked(clip.path):
            path = self._save_audio(read_bytes(clip.path), clip.path.suffix)
            return Clip(path, clip.start, clip.end, clip.channels)
        return clip

    def _save_audio(self, content: bytes, suffix: str) -> Path:
        """Writes an audio file, named by number because an id may not be a valid file name."""
        make_folder(self._audio)
        write_atomic(path := self._audio / f"{next(self._numbers):06d}{suffix}", content)
        return path

    def _folder_prefix(self, folder: Path) -> str:
        """Returns the prefix that the manifest puts before the names of the audio files in `folder`.

        It is relative if `folder` is under the manifest's folder or its parent, so they can be moved
        together.
        """
        if folder == self._audio:
            return f"{folder.name}/"
        if is_remote(folder):
            return f"{folder}/"
        # Links are resolved, because `..` after a link leads to the parent of its target.
        folder = folder.resolve()
        if not is_remote(self._folder):
            home = self._folder.resolve()
            if folder == home:
                return ""
            if folder.is_relative_to(home) or (home.parent.name and folder.is_relative_to(home.parent)):
                folder = Path(os.path.relpath(folder, home))
        return f"{folder.as_posix().rstrip('/')}/"


def _encode_clip(clip: Clip) -> tuple[bytes, str]:
    """Encodes a clip as a mono audio file, and returns the file's bytes and suffix.

    The format is 24-bit FLAC, or float WAV if the samples exceed [-1, 1] or the rate is too high for FLAC.
    """
    rate, file = probe(clip).sample_rate, io.BytesIO()
    samples = read_audio(clip, rate)
    fits = abs(samples).max(initial=0) <= 1 and rate <= _HIGHEST_FLAC_RATE
    kind, subtype = ("FLAC", "PCM_24") if fits else ("WAV", "FLOAT")
    soundfile.write(file, samples, rate, subtype, format=kind)
    return file.getvalue(), f".{kind.lower()}"


def with_unique_ids(rows: Sequence[Utterance]) -> list[Utterance]:
    return [
        row._replace(name=name) for row, name in zip(rows, _unique([row.id for row in rows]), strict=True)
    ]


def _unique(names: Sequence[str]) -> list[str]:
    """Makes names unique by appending -2, -3, ... to repeats."""
    taken, last, unique = set(names), dict[str, int](), []
    for name in names:
        number = last.get(name, 0) + 1
        while number > 1 and f"{name}-{number}" in taken:
            number += 1
        last[name] = number
        unique.append(name if number == 1 else f"{name}-{number}")
        taken.add(unique[-1])
    return unique
