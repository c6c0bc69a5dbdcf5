"""Finds the folder that a data set's relative audio paths start from."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxspeech.data.layouts.listing import Listing
from jaxspeech.data.utterance import Utterance
from jaxspeech.io.files import exists
from jaxspeech.io.remote import is_remote
from jaxspeech.text.quoting import quote

_log = logging.getLogger(__name__)

ROOT_OPTION = "--audio-root DIR, or data.audio_root=DIR in training"

_PATHS_TRIED = 8
_OMITTED_SUFFIXES = (".wav", ".flac", ".mp3")
# SpeechBrain writes `$data_root/` in CSV and `{data_root}/` in JSON, and a recipe may choose another name.
_VARIABLE = re.compile(r"(\$[\w.]+|\$?\{[\w.]+\})[/\\]+")


class _Spelling(NamedTuple):
    """One way to resolve a manifest's relative audio paths to files under `folder`.

    Backslashes in a path become `slash`, and `suffix` is appended. With `drops_variable`, a leading variable
    such as `$data_root` is removed.
    """

    folder: Path
    slash: str = "\\"
    suffix: str = ""
    drops_variable: bool = False

    def relative(self, source: str) -> str:
        if self.drops_variable and (variable := _VARIABLE.match(source)):
            source = source[variable.end() :]
        return source.replace("\\", self.slash) + self.suffix


def locate(listing: Listing, manifest: Path, folders: Sequence[Path], inside: Sequence[str] = ()) -> bool:
    """Finds the base folder of the relative audio paths in `listing`, and rewrites the paths to use it.

    Returns False if no candidate folder holds any of a sample of the paths. The candidates are the user's
    audio root, then `folders`, then the subfolders named `inside` of that root and of the manifest's folder.
    The one with most of the sample serves all rows, so a missing file is never replaced by a file of the same
    name elsewhere.
    """
    places = [place for place, row in enumerate(listing.utterances) if _is_relative(row)]
    if not places:
        return True
    sources = [listing.utterances[place].source for place in places[:: -(-len(places) // _PATHS_TRIED)]]
    root = listing.options.audio_root
    given = [root] if root else []
    below = [folder / name for folder in (*given, manifest.parent) for name in inside]
    variable = next(filter(None, map(_VARIABLE.match, sources)), None)
    spellings = _spellings([*given, *folders, *below], sources)
    if variable:
        guesses = given or [manifest.parent, *working_folder(manifest), *_folders_above(manifest)]
        spellings += [each._replace(drops_variable=True) for each in _spellings(guesses, sources)]
    if (best := _best(spellings, sources)) is None:
        if root:
            listing.lacks_audio(f"{manifest}: audio such as {quote(sources[0])} is not in {root}")
        elif variable and len(places) == len(listing.utterances):
            listing.lacks_audio(
                f"{manifest}: its paths start with {quote(variable[1])}, which is no folder near it; "
                f"give that folder with {ROOT_OPTION}"
            )
        return False
    if best != _Spelling(manifest.parent):
        folder = str(best.folder if is_remote(best.folder) else best.folder.absolute())
        if variable and best.drops_variable and not root:
            _log.info(f"{manifest}: taking {quote(variable[1])} to be {folder}")
        for place in places:
            row = listing.utterances[place]
            listing.utterances[place] = row._replace(source=f"{folder}/{best.relative(row.source)}")
    return True


def locate_from_recipe(listing: Listing, manifest: Path) -> None:
    """Resolves the relative audio paths in `listing`, for a manifest that a Kaldi-style recipe wrote.

    Such paths start from where the recipe ran, so the working directory, the manifest's folder and the
    folders above it are all tried.
    """
    if not locate(listing, manifest, [*working_folder(manifest), manifest.parent, *_folders_above(manifest)]):
        listing.warnings.append(
            f"{manifest}: its relative paths were tried from the working folder, its own and those above it"
        )


def working_folder(manifest: Path) -> list[Path]:
    """Returns the working directory as a place to look for audio, or [] if the manifest is in a bucket."""
    return [] if is_remote(manifest) else [Path()]


def _folders_above(manifest: Path) -> list[Path]:
    return [] if is_remote(manifest) else list(manifest.absolute().parent.parents)


def starts_with_variable(source: str) -> bool:
    return _VARIABLE.match(source) is not None


def holds(folder: Path, source: str) -> bool:
    with suppress(OSError, ValueError):
        return exists(folder / source)
    return False


def _spellings(folders: Sequence[Path], sources: Sequence[str]) -> list[_Spelling]:
    slashes = "\\/" if any("\\" in source for source in sources) else "\\"
    bare = not any(source.lower().endswith(_OMITTED_SUFFIXES) for source in sources)
    suffixes = ("", *_OMITTED_SUFFIXES) if bare else ("",)
    return [_Spelling(folder, slash, end) for end in suffixes for folder in folders for slash in slashes]


def _best(spellings: Iterable[_Spelling], sources: Sequence[str]) -> _Spelling | None:
    best, most = None, 0
    for each in spellings:
        if (hits := sum(holds(each.folder, each.relative(source)) for source in sources)) > most:
            best, most = each, hits
        if most == len(sources):  # In a bucket, each further try would cost requests.
            break
    return best


def _is_relative(row: Utterance) -> bool:
    absolute = os.path.isabs(row.source) or row.source.startswith("gs://")  # noqa: PTH117
    return not absolute and row.is_in_a_file
