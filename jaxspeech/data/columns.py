"""Works out which JSON key or table column holds the audio, the text and each other field."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxspeech.core.errors import InputError
from jaxspeech.text.quoting import quote, quote_some

# Names are as `plain` returns them. A later group counts only if no name of an earlier group is present.
_NAMES = {
    "audio": (
        "audio audiofilepath audiopath audiofile audiofilename wav wavfilename wavfile wavpath "
        "path file filename filepath",
        "source",
    ),
    "text": ("text sentence transcript transcription txt wrd", "normalizedtext target"),
    "id": ("id", "uttid utteranceid utt key"),
    "speaker": ("speaker", "speakerid spk spkid clientid"),
    "duration": ("duration dur seconds",),
    "start": ("offset start starttime begin begintime",),
    "end": ("end endtime stop stoptime",),
    "channel": ("channel",),
    "split": ("split", "subset set partition"),
    "language": ("language", "lang", "locale"),
}
_GROUPS = {role: [frozenset(group.split()) for group in groups] for role, groups in _NAMES.items()}
_OWN_SPAN_KEYS = {"offset", "start", "end", "start_time", "end_time"}
_OWN_KEYS = {
    "audio",
    "text",
    "id",
    "speaker",
    "duration",
    "channel",
    "language",
    "lang",
    "locale",
    *_OWN_SPAN_KEYS,
}
_SECONDS = re.compile(r"(duration|offset|start|begin|end|stop)(time)?(in)?(s|secs?|seconds)")
_OTHER_UNIT = re.compile(r"(offset|start|begin|end|stop)(time)?(in)?(ms|msec|milliseconds|samples?|frames?)")
_OTHER_DURATION = re.compile(r"(duration|length)(in)?(ms|msec|milliseconds|samples?|frames?)")
_MOST_SHOWN = 40
_LONGEST_SHOWN = 60


class MissingColumn(InputError):
    """Raised when no column of a table, or key of a row, holds the audio or the text."""


@dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave for a table's columns, by field. They override the usual names."""

    audio: str | None = None
    text: str | None = None
    id: str | None = None
    speaker: str | None = None
    duration: str | None = None
    start: str | None = None
    end: str | None = None
    channel: str | None = None
    split: str | None = None
    language: str | None = None

    def given(self) -> dict[str, str]:
        return {role: name for role, name in vars(self).items() if name}


USUAL_NAMES = ColumnNames()
ROLES = tuple(_NAMES)


class Columns(NamedTuple):
    """The name of the manifest key or table column that holds each field of an utterance.

    `own` is true for jaxspeech's own manifest format, in which the `split` key selects no rows. `ignored`
    lists keys that look like start or end times but are not read. Both are kept in order to warn the user.
    """

    audio: str
    text: str | None
    id: str | None
    speaker: str | None
    duration: str | None
    start: str | None
    end: str | None
    channel: str | None
    split: str | None
    language: str | None = None
    own: bool = False
    ignored: tuple[str, ...] = ()

    @property
    def are_simple(self) -> bool:
        """Whether each row is a whole file in no split. A `file_name` may name its split by a folder."""
        selects = self.start or self.end or self.channel or self.split or self.ignored
        return not selects and self.audio != "file_name"


def plain(key: str) -> str:
    """Normalises a column name, so that `Start time (s)` and `start_time` match."""
    letters = "".join(filter(str.isalnum, key.lower()))
    return timed[1] if (timed := _SECONDS.fullmatch(letters)) else letters


def matching(keys: Sequence[str], name: str) -> list[str]:
    """Returns the keys that equal `name`, or else those that differ only in case or Unicode composition."""
    return [key for key in keys if key == name] or [key for key in keys if _folded(key) == _folded(name)]


def named(keys: Iterable[str], role: str, chosen: ColumnNames = USUAL_NAMES) -> list[str]:
    """Returns the `keys` that could hold the utterance field `role`, such as "audio" or "text".

    A column that the user named in `chosen` takes priority over the conventional names for that field.
    """
    keys = list(keys)
    taken = _taken(keys, chosen)
    if role in taken:
        return taken[role]
    spelled = [(key, plain(key)) for key in keys if [key] not in taken.values()]
    found = [[key for key, name in spelled if name in group] for group in _GROUPS[role]]
    if role == "text" and is_speechbrain(keys):  # In other tables, `words` is often a count or the timings.
        found.append([key for key, name in spelled if name == "words"])
    return next(filter(None, found), [])


def is_speechbrain(keys: Container[str]) -> bool:
    return "ID" in keys and "wav" in keys


def find_columns(keys: Sequence[str], labelled: bool, chosen: ColumnNames, holder: str = "table") -> Columns:
    """Finds which of `keys` holds each field of an utterance. A text is required only if `labelled`.

    `holder` is the word that error messages use for what has the keys: "table" or "row".
    """
    taken = _taken(keys, chosen)
    spans = taken.get("start", []) + taken.get("end", [])
    if odd := [key for key in spans or keys if _OTHER_UNIT.fullmatch(plain(key))]:
        raise InputError(f'{quote(odd[0])} is not in seconds; give spans as "start" and "end" in seconds')
    if (length := taken.get("duration")) and _OTHER_DURATION.fullmatch(plain(length[0])):
        raise InputError(f"{quote(length[0])} is not in seconds; leave it out, as the audio is measured")
    found = {role: _only(keys, role, chosen) if labelled or role != "text" else None for role in ROLES}
    missing = [role for role in (("audio", "text") if labelled else ("audio",)) if found[role] is None]
    if (audio := found.pop("audio")) is None or missing:
        names = " and ".join(quote(getattr(chosen, role) or role) for role in missing)
        verb, them = ("is", "it") if len(missing) == 1 else ("are", "them")
        raise MissingColumn(
            f"{names} {verb} missing (the {holder} has {shown(keys)}); "
            f"name {them} with {how_to_name(*missing)}"
        )
    text, name, speaker, duration, start, end, channel, split, language = found.values()
    return Columns(audio, text, name, speaker, duration, start, end, channel, split, language)


def json_columns(keys: Sequence[str], labelled: bool, chosen: ColumnNames) -> Columns:
    """Finds which of a JSON row's keys hold the audio, the text and the other fields."""
    taken = _taken(keys, chosen)
    if "audio" not in keys or (labelled and "text" not in keys):
        return find_columns(keys, labelled, chosen, "row")
    used = [key for key in keys if key in _OWN_KEYS or [key] in taken.values()]
    others = [key for key in keys if key not in used]
    spans = named(others, "start") + named(others, "end")
    spans += [key for key in others if _OTHER_UNIT.fullmatch(plain(key))]
    columns = find_columns(used, labelled, chosen, "row")._replace(ignored=tuple(spans))
    if columns.split:  # The user named it, so it is no mere note.
        return columns
    return columns._replace(own=True, split=min(named(others, "split"), default=None))


def how_to_name(*roles: str) -> str:
    """Returns the part of an error message that tells the user how to name the columns for some fields.

    `roles` are fields such as "audio". The text shows both `--column audio=NAME` and the config key.
    """
    options = " ".join(f"--column {role}=NAME" for role in roles)
    return f"{options}, or {' '.join(f'data.columns.{role}=NAME' for role in roles)} in training"


def shown(keys: Sequence[str]) -> str:
    """Quotes column names or cells for a one-line message."""
    short = [key if len(key) <= _LONGEST_SHOWN else f"{key[:_LONGEST_SHOWN]}..." for key in keys]
    return quote_some(short, _MOST_SHOWN, counting=True) or "no keys"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _taken(keys: Sequence[str], chosen: ColumnNames) -> dict[str, list[str]]:
    return {role: found for role, name in chosen.given().items() if (found := matching(keys, name))}


def _only(keys: Sequence[str], role: str, chosen: ColumnNames) -> str | None:
    found = named(keys, role, chosen)
    if len(found) > 1 and role != "language":  # Most models never read the language.
        advice = f"choose one with {how_to_name(role)}" if len(set(found)) > 1 else "rename all but one"
        raise InputError(f"{' and '.join(map(quote, found))} could each be the {role}; {advice}")
    return found[0] if found else None
