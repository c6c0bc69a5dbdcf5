"""Renders one validation utterance as HTML: its aligned word errors and an audio player."""

import io
import logging
import math
from collections.abc import Mapping
from typing import Any

import soundfile

from jaxspeech.core.errors import InputError
from jaxspeech.data.audio import read_start
from jaxspeech.data.utterance import Clip
from jaxspeech.io.files import as_path
from jaxspeech.text.markup import Markup, embedded, joined, styled, tag
from jaxspeech.text.quoting import quote
from jaxspeech.text.scoring import aligned_words

_log = logging.getLogger(__name__)

_RATE, _LONGEST_SECONDS = 16000, 60
_ABSENT = "\N{EM DASH}"


def utterance(row: Mapping[str, Any]) -> Markup:
    pairs = [
        styled("span", f"pair {pair.edit}", *(tag("span", word or _ABSENT) for word in pair))
        for pair in aligned_words(row["reference"], row["hypothesis"])
    ]
    labels = styled("span", "pair faint", tag("span", "said"), tag("span", "heard"))
    return styled("div", "utterance", styled("div", "clip", *_sound(row)), tag("div", labels, *pairs))


def aligned_in_line(reference: str, hypothesis: str) -> Markup:
    """Returns the words with no need of a style sheet: those missed struck out, and wrong ones underlined."""
    parts: list[object] = []
    for said, heard in aligned_words(reference, hypothesis):
        marked = [tag(name, word) for name, word in (("del", said), ("ins", heard)) if word]
        for word in [said] if said == heard else marked:
            parts += [word, " "]
    return tag("div", joined(parts), attributes={"dir": "auto", "style": "text-align: start"})


def _sound(row: Mapping[str, Any]) -> tuple[Markup, Markup]:
    """Returns an HTML audio player for a validation utterance, and a caption with its file name.

    If the audio cannot be played, a note that says why takes the player's place.
    """
    name = row["audio"].rpartition("/")[2]
    if row.get("in_memory"):
        return _faint("The audio was in memory, and was not kept."), _faint(name)
    if row.get("piped"):
        return _faint("The audio comes from a command, which a report never runs."), _faint(name)
    try:
        clip = _clip(row)
        return _player(clip), _faint(name + _part(clip))
    except InputError as error:
        _log.warning("%s; it is listed without its sound", error)
        return _faint("The audio cannot be read."), _faint(name)


def _faint(text: str) -> Markup:
    return styled("span", "faint", text)


def _clip(row: Mapping[str, Any]) -> Clip:
    start, end, channels = row.get("start", 0.0), row.get("end"), row.get("channels", [])
    times = [start] if end is None else [start, end]
    if not (
        all(isinstance(time, int | float) and 0 <= time < math.inf for time in times)
        and isinstance(channels, list)
        and all(isinstance(channel, int) and channel >= 0 for channel in channels)
    ):
        raise InputError(f"the run's record of audio {quote(row['audio'])} is damaged")
    return Clip(as_path(row["audio"]), start, end, tuple(channels))


def _part(clip: Clip) -> str:
    since = f", from {clip.start:.2f} s" if clip.start or clip.end is not None else ""
    until = "" if clip.end is None else f" to {clip.end:.2f} s"
    return since + until + (f", channel {'+'.join(map(str, clip.channels))}" if clip.channels else "")


def _player(clip: Clip) -> Markup:
    most = _LONGEST_SECONDS * _RATE
    samples = read_start(clip, _RATE, most + 1)
    soundfile.write(file := io.BytesIO(), samples[:most].clip(-1, 1), _RATE, format="FLAC")
    player = tag("audio", attributes={"controls": "", "src": embedded("audio/flac", file.getvalue())})
    return tag("span", player, f"the first {_LONGEST_SECONDS} s" if len(samples) > most else "")
