"""Finds where sentences and clauses end, from their punctuation."""

import re

_WIDE_STOPS = "\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH QUESTION MARK}\N{FULLWIDTH EXCLAMATION MARK}"
_WIDE_COMMAS = "\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH COLON}"
_STOPS = (
    f".?!\N{HORIZONTAL ELLIPSIS}\N{ARABIC QUESTION MARK}\N{ARABIC FULL STOP}\N{DEVANAGARI DANDA}{_WIDE_STOPS}"
)
_COMMAS = f",;:\N{EN DASH}\N{EM DASH}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}{_WIDE_COMMAS}"
_CLOSERS = "\"')\\]\u00ab\u00bb\u2019\u201c\u201d\u300d\u300f\uff09"
_SENTENCE_END = re.compile(f"[{_STOPS}][{_CLOSERS}]*$")
_CLAUSE_END = re.compile(f"[{_STOPS}{_COMMAS}][{_CLOSERS}]*$")
_UNSPACED_CLAUSE = re.compile(f".+?(?:[{_WIDE_STOPS}{_WIDE_COMMAS}]+[{_CLOSERS}]*|$)", re.DOTALL)
# A title comes before a name, whose capital does not start a sentence.
_TITLE = re.compile(r"\W*(mrs?|ms|dr|prof|st|mt|sra?|mme|hr|vs|e\.g|i\.e)\.", re.IGNORECASE)
# An abbreviation, such as "etc." or "p.m.", ends a sentence only if a capital follows.
_ABBREVIATION = re.compile(
    r"\W*((\w\.){2,}|(etc|inc|ltd|co|jr|approx|\d{1,2})\.)|.*(\.\.\.|\u2026)", re.IGNORECASE
)


def ends_sentence(word: str, following: str | None) -> bool:
    if following is None:
        return True
    if _TITLE.fullmatch(word) or not _SENTENCE_END.search(word):
        return False
    return not (_ABBREVIATION.fullmatch(word) and following[:1].islower())


def ends_clause(word: str) -> bool:
    return bool(_CLAUSE_END.search(word)) and not _TITLE.fullmatch(word)


def unspaced_clauses(word: str) -> list[str]:
    """Splits a "word" of Chinese or Japanese, which may be several sentences, after each clause."""
    return _UNSPACED_CLAUSE.findall(word)
