"""Turns a transcript, as people write it, into a model's tokens word by word."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cache, partial

from jaxspeech.text.marks import is_sign, spoken_length
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.scripts import split_words
from jaxspeech.text.tokenizer import Tokenizer

# Chinese puts no space after closing punctuation, which would otherwise start the next word.
_FULL_WIDTH_CLOSER = re.compile("[\u3001\u3002\u300d\u300f\uff01\uff09\uff0c\uff1a\uff1b\uff1f]")


@dataclass(frozen=True)
class SpeltWord:
    """A word of a transcript with its token ids.

    `word` is the text as written, and `spoken` is the normalised text that `tokens` encode. `whole` is false
    if a letter, digit or spoken symbol was dropped because the vocabulary lacks it. The tokens of closing
    punctuation are apart, in `marks`, as they take no time. `gap` holds the word delimiter tokens after them.
    """

    word: str
    spoken: str
    tokens: tuple[int, ...]
    whole: bool
    marks: tuple[int, ...] = ()
    gap: tuple[int, ...] = ()


def spell(text: str, tokenizer: Tokenizer) -> list[SpeltWord]:
    """Splits `text` into words with their tokens. Each Chinese character counts as a word."""
    words: list[SpeltWord] = []
    spelt, gap, opening = cache(partial(_spelt, tokenizer=tokenizer)), _gap(tokenizer), ""
    for chunk in text.split():
        for place, unit in enumerate(split_words(_FULL_WIDTH_CLOSER.sub(r"\g<0> ", chunk))):
            spaced = " " + unit if place == 0 else unit
            if (word := spelt(unit)).tokens or not word.whole:
                words.append(replace(word, word=(opening + spaced).lstrip()))
                opening = ""
            elif words:
                words[-1] = replace(words[-1], word=words[-1].word + spaced)
            else:
                opening += spaced
        if words and words[-1].tokens:
            words[-1] = replace(words[-1], gap=gap)
    return words


def _gap(tokenizer: Tokenizer) -> tuple[int, ...]:
    if isinstance(tokenizer, PhoneTokenizer):
        return () if tokenizer.pause is None else (tokenizer.pause,)
    return tuple(tokenizer.word_gap() or ())


def _spelt(word: str, tokenizer: Tokenizer) -> SpeltWord:
    spelt = (
        _pronounced(word, tokenizer) if isinstance(tokenizer, PhoneTokenizer) else _lettered(word, tokenizer)
    )
    return (
        spelt if sum(map(is_sign, word)) <= sum(map(is_sign, spelt.spoken)) else replace(spelt, whole=False)
    )


def _lettered(word: str, tokenizer: Tokenizer) -> SpeltWord:
    letters = tokenizer.normalizer(word)  # An accent or a Jamo can be spelt only with its neighbours.
    known = [letters] if not tokenizer.unknown(letters) else [_nearest(each, tokenizer) for each in letters]
    spoken = tokenizer.normalizer("".join(known))
    whole = not any(old.isalnum() and new == " " for old, new in zip(letters, known, strict=False))
    if tokenizer.unknown(spoken):
        return SpeltWord(word, "", (), False)
    ids = tuple(tokenizer.encode(spoken))
    length = spoken_length(spoken, ids, tokenizer)
    return SpeltWord(word, spoken, ids[:length], whole, ids[length:])


def _nearest(character: str, tokenizer: Tokenizer) -> str:
    """Returns `character`, or a variant in another case or without its accent, that the vocabulary has.

    If there is none, the result is "" for a combining mark and a space for any other character.
    """
    is_apostrophe = character == "\N{RIGHT SINGLE QUOTATION MARK}"
    plain = "'" if is_apostrophe else unicodedata.normalize("NFKD", character)[0]
    forms = (form for each in (character, plain) for form in (each, each.lower(), each.upper()))
    fallback = "" if unicodedata.combining(plain) else " "
    return next((form for form in forms if not tokenizer.unknown(form)), fallback)


def _pronounced(word: str, tokenizer: PhoneTokenizer) -> SpeltWord:
    bare = replace(tokenizer.normalizer, punctuation="remove")
    for rule in (tokenizer.normalizer, bare, replace(bare, case="lower"), replace(bare, case="upper")):
        form = rule(word)
        if all(part in tokenizer.spellings for part in form.split()):
            tokens = (unit for part in form.split() for unit in tokenizer.spellings[part][0])
            return SpeltWord(word, form, tuple(tokens), True)
    return SpeltWord(word, "", (), False)
