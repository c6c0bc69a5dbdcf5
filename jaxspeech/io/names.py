"""Models' names: short names, Hub ids with their revisions, and the form in which a name is stored."""

import re
from typing import NamedTuple

from jaxspeech.io.files import user_path
from jaxspeech.io.remote import is_remote


class Pretrained(NamedTuple):
    """A released model that has a short name. `published_wer` maps a benchmark to a percentage."""

    repository: str
    languages: str
    writes: str
    parameters: int
    download_bytes: int
    licence: str
    published_wer: dict[str, float]


DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
_LEADERBOARD, _CLEAN, _OTHER = "the Open ASR Leaderboard", "LibriSpeech test-clean", "LibriSpeech test-other"
# The error rates are from the model cards, except wav2vec2's on the leaderboard, which is from there.
PRETRAINED = {
    "parakeet": Pretrained(
        repository="nvidia/parakeet-tdt-0.6b-v3",
        languages="25 European languages",
        writes="cased, with punctuation",
        parameters=627_000_000,
        download_bytes=2_509_000_000,
        licence="CC-BY-4.0",
        published_wer={_LEADERBOARD: 6.34, _CLEAN: 1.93, _OTHER: 3.59},
    ),
    "parakeet-ctc": Pretrained(
        repository="nvidia/parakeet-ctc-0.6b",
        languages="English",
        writes="lower case, no punctuation",
        parameters=609_000_000,
        download_bytes=2_436_000_000,
        licence="CC-BY-4.0",
        published_wer={_CLEAN: 1.87, _OTHER: 3.76},
    ),
    "whisper-turbo": Pretrained(
        repository="openai/whisper-large-v3-turbo",
        languages="100 languages",
        writes="cased, with punctuation",
        parameters=809_000_000,
        download_bytes=1_618_000_000,
        licence="MIT",
        published_wer={},
    ),
    "whisper-small": Pretrained(
        repository="openai/whisper-small",
        languages="99 languages, and translation to English",
        writes="cased, with punctuation",
        parameters=242_000_000,
        download_bytes=967_000_000,
        licence="Apache-2.0",
        published_wer={_CLEAN: 3.43, _OTHER: 7.63},
    ),
    "whisper-base": Pretrained(
        repository="openai/whisper-base",
        languages="99 languages, and translation to English",
        writes="cased, with punctuation",
        parameters=73_000_000,
        download_bytes=290_000_000,
        licence="Apache-2.0",
        published_wer={_CLEAN: 5.01, _OTHER: 12.85},
    ),
    "whisper-tiny": Pretrained(
        repository="openai/whisper-tiny",
        languages="99 languages, and translation to English",
        writes="cased, with punctuation",
        parameters=38_000_000,
        download_bytes=151_000_000,
        licence="Apache-2.0",
        published_wer={_CLEAN: 7.54, _OTHER: 17.15},
    ),
    "wav2vec2-base-960h": Pretrained(
        repository=DEFAULT_MODEL,
        languages="English",
        writes="capitals, no punctuation",
        parameters=94_000_000,
        download_bytes=378_000_000,
        licence="Apache-2.0",
        published_wer={_LEADERBOARD: 29.4, _CLEAN: 3.4, _OTHER: 8.6},
    ),
}

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.+-]*(?:/\w[\w.+-]*)*))?", re.ASCII)


class HubId(NamedTuple):
    """A repository on the Hugging Face Hub, and the branch, tag or commit to which it is pinned, if any."""

    repository: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}" if self.revision else self.repository


def hub_id(name: str) -> HubId | None:
    """Parses `owner/model` or a short name, each with an optional `@revision`; None for any other name."""
    short, at, revision = name.partition("@")
    repository = PRETRAINED[short].repository if short in PRETRAINED else short
    match = _HUB_ID.fullmatch(repository + at + revision)
    return HubId(*match.groups()) if match else None


def download_size(size: int) -> str:
    """Formats a number of bytes in decimal units, as the Hub does."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def lasting_name(name: str) -> str:
    """Returns a model name that works from any working directory: an absolute path, address or Hub id."""
    path = user_path(name)
    if is_remote(path) or not path.exists():
        return str(hub_id(name) or name)
    # A file's suffix shows its format, but a link in the Hub's cache leads to a file that has none.
    loses_suffix = path.is_file() and path.resolve().suffix != path.suffix
    return str(path.parent.resolve() / path.name if loses_suffix else path.resolve())
