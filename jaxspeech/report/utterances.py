"""An utterance with its errors aligned, and its sound."""

import io
import itertools
import logging
from collections.abc import Mapping

import soundfile
from rapidfuzz.distance import Levenshtein

from jaxspeech.core.errors import InputError
from jaxspeech.core.files import as_path
from jaxspeech.data.audio import read_audio
from jaxspeech.report.markup import Markup, embedded, styled, tag
from jaxspeech.text.scripts import split_words

_log = logging.getLogger(__name__)

_RATE, _LONGEST_SECONDS = 16000, 60
_ABSENT = "\N{EM DASH}"


def utterance(row: Mapping[str, str]) -> Markup:
    said, heard = split_words(row["reference"]), split_words(row["hypothesis"])
    pairs = [
        styled("span", f"pair {edit.tag}", tag("span", above), tag("span", below))
        for edit in Levenshtein.opcodes(said, heard)
        for above, below in itertools.zip_longest(
            said[edit.src_start : edit.src_end], heard[edit.dest_start : edit.dest_end], fillvalue=_ABSENT
        )
    ]
    labels = styled("span", "pair faint", tag("span", "said"), tag("span", "heard"))
    name = styled("span", "faint", row["audio"].rpartition("/")[2])
    return styled(
        "div", "utterance", styled("div", "clip", _player(row["audio"]), name), tag("div", labels, *pairs)
    )


def _player(path: str) -> Markup:
    try:
        samples = read_audio(as_path(path), _RATE)
    except InputError as error:
        _log.warning("%s; it is listed without its sound", error)
        return styled("span", "faint", "The audio cannot be read.")
    soundfile.write(
        file := io.BytesIO(), samples[: _LONGEST_SECONDS * _RATE].clip(-1, 1), _RATE, format="FLAC"
    )
    player = tag("audio", attributes={"controls": "", "src": embedded("audio/flac", file.getvalue())})
    return tag("span", player, f"the first {_LONGEST_SECONDS} s" * (len(samples) > _LONGEST_SECONDS * _RATE))
