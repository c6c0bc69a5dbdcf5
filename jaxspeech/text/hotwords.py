"""Reads hotwords from a typed list or from a file."""

import csv
import logging
import os
import re
from pathlib import Path

from jaxspeech.core.errors import InputError
from jaxspeech.io.files import user_path
from jaxspeech.io.text_files import parse_json, read_text
from jaxspeech.text.quoting import quote
from jaxspeech.text.scripts import without_unspaced

_log = logging.getLogger(__name__)

_SEPARATOR = re.compile("[,;\n\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}]")
_FILE_NAME = re.compile(
    r"^(~|\.{0,2})[/\\]|^gs://|^[a-z]:\\|\.txt$|^[^\s,;]*\.(text|[ct]sv|json|li?st|gz|xlsx?)$", re.I
)
_PERHAPS_FILE_NAME = re.compile(r"[/\\_]|\.\w{1,4}$|^hot-?words?$", re.I)
_NUMBER = re.compile(r"-?\d{1,9}([.,]\d+)?")
_LARGEST_WEIGHT = 100  # in FunASR's hotword files
_SURE_HEADINGS = ("hotword", "hotwords", "hot word", "hot words", "热词")
_HEADINGS = (*_SURE_HEADINGS, "word", "words", "keyword", "keywords", "phrase", "term", "name", "text")
_HEADER_WITHIN = 5

_Lines = dict[int, str]


def read_hotwords(text: str) -> list[str]:
    """Returns the hotwords in the file that `text` names, or those listed in `text` itself.

    A list is split at commas, semicolons and line breaks if it has any, and otherwise at spaces.
    """
    if _FILE_NAME.search(text) or os.path.isfile(text):  # noqa: PTH113 (Path raises for a long text)
        if not (hotwords := _tidy(_from_file(user_path(text)))):
            _log.warning("%s: has no hotwords", text)
        return hotwords
    if _SEPARATOR.search(text):
        return split_hotwords(text)
    if _PERHAPS_FILE_NAME.search(text) or (text and os.path.isfile(f"{text}.txt")):  # noqa: PTH113
        _log.warning("there is no file %s, so it is taken as hotwords; add a comma to confirm", quote(text))
    return text.split()


def split_hotwords(text: str) -> list[str]:
    """Splits a list at its commas, semicolons and line breaks. It never takes the text for a file's name."""
    return _tidy(_SEPARATOR.split(text))


def _tidy(entries: list[str]) -> list[str]:
    return [" ".join(entry.split()) for entry in entries if entry.strip()]


def _from_file(path: Path) -> list[str]:
    text, suffixes = read_text(path), path.name.lower().split(".")[1:]
    if "json" in suffixes or text.lstrip().startswith(('["', '{"')):
        return _from_json(text, path)
    numbered = enumerate((line.strip(" \ufeff") for line in text.split("\n")), 1)
    lines = {number: line for number, line in numbered if line.strip(",; \t") and not line.startswith("# ")}
    try:
        column = _under_header(lines, path, "csv" in suffixes or "tsv" in suffixes)
        return _from_lines(lines, path) if column is None else column
    except csv.Error as error:
        raise InputError(f"{path}: its quotes do not pair up, or a cell is too long ({error})") from error


def _from_json(text: str, path: Path) -> list[str]:
    content = parse_json(text, path)
    if isinstance(content, dict) and all(isinstance(weight, int | float) for weight in content.values()):
        _warn_of_weights(path)
        return list(content)
    if not isinstance(content, list) or not all(isinstance(entry, str) for entry in content):
        raise InputError(f"{path}: expected a JSON list of hotwords")
    return content


def _cells(line: str, separator: str, strict: bool = False) -> list[str]:
    rows = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=strict)
    return [cell.strip() for cell in next(rows)]


def _under_header(lines: _Lines, path: Path, is_table: bool) -> list[str] | None:
    """Returns the hotwords under a file's header row, or None if there is no header."""
    for place, (number, line) in enumerate(list(lines.items())[:_HEADER_WITHIN]):
        separator = next((each for each in "\t;" if each in line), ",")
        names = [cell.lower() for cell in _cells(line, separator)]
        several = len(names) > 1 and len(lines) > place + 1 and not any(map(_NUMBER.fullmatch, names))
        headings = _HEADINGS if several or (is_table and not place) else _SURE_HEADINGS
        if heading := next((name for name in headings if name in names), None):
            if place:
                _log.warning("%s:%d: is a header, so the lines above it are left out", path, number)
            below = {later: text for later, text in lines.items() if later > number}
            if len(names) == 1:
                return _from_lines(below, path)
            _log.warning("%s: only the column %s is read", path, quote(heading))
            column = names.index(heading)
            return ["".join(_cells(text, separator, True)[column:][:1]) for text in below.values()]
    return None


def _from_lines(lines: _Lines, path: Path) -> list[str]:
    texts = [text.strip(",; \t") for text in lines.values()]
    if len(texts) == 1 and len(listed := _SEPARATOR.split(texts[0].replace("\t", ","))) > 2:
        return [entry.strip('" ') for entry in listed]
    ends = [text.rpartition(" ") for text in texts]
    if ends and all(_is_weighted(word, last) for word, _, last in ends):
        if len(ends) > 1 and _are_weights([(word, last) for word, _, last in ends]):
            _warn_of_weights(path, '; if a number belongs to its hotword, write "iphone 15" with the quotes')
            return [word for word, _, _ in ends]
        message = "%s: a number, as in %s, is taken as part of the hotword; if it is a weight, remove it"
        _log.warning(message, path, quote(texts[0]))
    entries = [_entry(text, f"{path}:{number}") for number, text in zip(lines, texts, strict=True)]
    if any(weighted for _, weighted in entries):
        _warn_of_weights(path)
    return [word for word, _ in entries]


def _is_weighted(word: str, last: str) -> bool:
    """Tells whether `word` and the field `last` could form a FunASR `hotword weight` line."""
    light = bool(_NUMBER.fullmatch(last)) and abs(float(last.replace(",", "."))) <= _LARGEST_WEIGHT
    return light and bool(word) and not word.endswith((",", ";"))


def _are_weights(lines: list[tuple[str, str]]) -> bool:
    """Tells whether the numbers in (hotword, number) lines are weights, not parts of names like "iphone 15".

    They count as weights if all are equal, or if any has a sign or a fraction or follows a Chinese character.
    """
    alike = len({number for _, number in lines}) == 1
    return alike or any(not number.isdecimal() or not without_unspaced(word[-1]) for word, number in lines)


def _entry(text: str, place: str) -> tuple[str, bool]:
    """Returns the hotword on a line of a file, and whether a weight followed it. `place` is for messages."""
    word, _, score = text.rpartition(" :")  # as sherpa writes it
    if word and _NUMBER.fullmatch(score):
        return word, True
    separator = next((each for each in "\t;" if each in text), ",")
    word, *rest = _cells(text, separator)
    if not rest:
        return (word if text.startswith('"') and text.endswith('"') else text), False
    if _NUMBER.fullmatch(",".join(rest)) and not (separator == "," and word[-1:].isdigit()):
        return word, True
    if separator != ",":
        advice = 'write one hotword on each line, or give their column the header "hotword"'
        raise InputError(f"{place}: {quote(text[:60])} has several columns; {advice}")
    _log.warning("%s: %s is taken as one hotword; put each on its own line", place, quote(text[:60]))
    return text, False


def _warn_of_weights(path: Path, advice: str = "") -> None:
    _log.warning("%s: the weights after the hotwords are ignored, and all count alike%s", path, advice)
