"""Builds the open search or the lexicon search, from an n-gram, a lexicon and hotwords."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

from jaxspeech.core.errors import InputError
from jaxspeech.decode.lexicon_search import DEFAULT_LEXICON_BEAM, MARGIN, LexiconSearch
from jaxspeech.decode.open_search import KnownWords, OpenSearch
from jaxspeech.decode.word_tree import LexiconWord, WordScores, word_tree
from jaxspeech.io.files import as_path
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.arpa import read_arpa
from jaxspeech.text.lexicon import is_mark, read_lexicon, written_form
from jaxspeech.text.ngram import END, START, UNKNOWN, NGram
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.phones import PhoneTokenizer
from jaxspeech.text.quoting import quote, quote_some
from jaxspeech.text.scripts import folded
from jaxspeech.text.stored_lm import LmWeights
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

_HOTWORD_SCORE = 5.0
# With no n-gram, no misspelling is penalised, so the bonus alone must outweigh the model's own spelling.
_HOTWORD_SCORE_ALONE = 10.0
_Spellings = dict[str, list[list[int]]]


@dataclass(frozen=True)
class WordOptions:
    """The user's options for scoring words. None means the model folder's value, or the default."""

    lm: str | os.PathLike[str] | None = None
    lexicon: str | os.PathLike[str] | None = None
    lm_weight: float | None = None
    word_score: float | None = None
    hotword_score: float | None = None
    n_best: int | None = None

    def refuse_weights(self) -> None:
        """Raises if an n-gram's weights are given, as there is no n-gram."""
        if unused := [name for name in ("lm_weight", "word_score") if getattr(self, name) is not None]:
            raise InputError(f"{unused[0]} needs an n-gram, and the model has none; give --lm")

    def weights(self, defaults: LmWeights) -> LmWeights:
        return LmWeights(
            defaults.weight if self.lm_weight is None else self.lm_weight,
            defaults.word_score if self.word_score is None else self.word_score,
        )


@dataclass(frozen=True)
class WordSources:
    """The n-gram and the lexicon that `options` name. Each is read once, whatever the hotwords.

    `on_device` keeps the tables that a transducer's searches share.
    """

    bundle: Bundle
    options: WordOptions
    on_device: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def ngram(self) -> NGram | None:
        if self.options.lm:
            return read_arpa(as_path(self.options.lm))
        return self.bundle.lm.ngram() if self.bundle.lm else None

    @cached_property
    def known(self) -> KnownWords:
        source = str(self.options.lm or "the model's n-gram")
        return KnownWords(
            self.ngram, _folded_ids(self.ngram, self.bundle.tokenizer, source) if self.ngram else {}
        )

    @cached_property
    def lexicon(self) -> tuple[_Spellings, dict[str, list[int]]]:
        """Each word's spellings in tokens, and each word's ids in the n-gram."""
        numbers = _word_ids(self.ngram, self.bundle.tokenizer)
        spellings = _spellings(self.bundle.tokenizer, self.options, numbers)
        if self.ngram and not spellings.keys() & numbers.keys():
            source = self.options.lm or self.options.lexicon or "the model"
            raise InputError(f"{source}: the language model and the lexicon share no word")
        return spellings, numbers

    @cached_property
    def ctc_weights(self) -> LmWeights:
        return self.options.weights(_default_weights(self.bundle, self.options))


def open_search(words: WordSources, beam: int | None, hotwords: Sequence[str]) -> OpenSearch:
    tokenizer, options = words.bundle.tokenizer, words.options
    if words.ngram is None:
        options.refuse_weights()
    phrases = {tuple(folded(text).split()) for text in written_forms(hotwords, tokenizer)} - {()}
    usual = _HOTWORD_SCORE if words.ngram else _HOTWORD_SCORE_ALONE
    bonus = usual if options.hotword_score is None else options.hotword_score
    scores, hot = WordScores(words.ngram, words.ctc_weights, phrases, bonus), set[str]().union(*phrases)
    slack = max(bonus, 0) * max(map(len, phrases), default=0)
    weight = words.ctc_weights.weight if words.ngram else 0.0
    return OpenSearch(
        tokenizer, words.known, scores, weight, hot, slack, beam or DEFAULT_LEXICON_BEAM, options.n_best
    )


def lexicon_search(words: WordSources, beam: int | None, hotwords: Sequence[str]) -> LexiconSearch:
    tokenizer, options, ngram, weights = words.bundle.tokenizer, words.options, words.ngram, words.ctc_weights
    spellings, numbers = dict(words.lexicon[0]), words.lexicon[1]
    phrases = _add_hotwords(spellings, hotwords, tokenizer)
    unlisted = len(spellings.keys() - numbers.keys())
    bonus = _HOTWORD_SCORE if options.hotword_score is None else options.hotword_score
    scores, gap = WordScores(ngram, weights, phrases, bonus, unlisted), tokenizer.word_gap() or []
    pause = tokenizer.pause if isinstance(tokenizer, PhoneTokenizer) else next(iter(gap), None)
    entries = (
        (LexiconWord(text, number), [*(tokens[:-1] if tokens[-1:] == gap else tokens), *gap])
        for text, ways in spellings.items()
        for tokens in ways
        if set(tokens) != {pause}
        for number in numbers.get(text, [-1])
    )
    margin = MARGIN * max(weights.weight, 1) + scores.headroom
    tree, beam = word_tree(entries, scores), beam or DEFAULT_LEXICON_BEAM
    return LexiconSearch(tree, scores, tokenizer.blank, pause, beam, options.n_best, margin)


def written_forms(hotwords: Sequence[str], tokenizer: Tokenizer) -> dict[str, int]:
    """Returns the hotwords as the model would write them, each with its number of tokens.

    A hotword whose first word has no capital also gets the form that starts a sentence. One that the model
    cannot write is left out, with a warning.
    """
    forms, letters = dict[str, int](), tokenizer.written_characters() | {" "}
    for hotword in hotwords:
        text = tokenizer.normalizer(hotword)
        missing = sorted((set(text) - letters).union(tokenizer.unknown(text))) if text else [hotword]
        if missing:
            lacking = quote_some(missing, 3)
            _log.warning("hotword %s cannot apply: the model has no token for %s", quote(hotword), lacking)
            continue
        forms[text] = len(tokenizer.encode(text))
        if text.split()[0].islower():
            forms.setdefault(tokenizer.normalizer(text[0].title() + text[1:]), forms[text])
    return forms


def _folded_ids(ngram: NGram, tokenizer: Tokenizer, source: str) -> dict[str, int]:
    """Maps case-folded words to their ids in `ngram`. Of words that fold alike, the likeliest is kept."""
    letters, ids, lost = set(folded("".join(tokenizer.written_characters()))), dict[str, int](), []
    normalizer = replace(tokenizer.normalizer, punctuation="keep")
    for number in (-ngram.tables[0].probabilities).argsort(kind="stable").tolist():
        if is_mark(word := ngram.words[number]):
            continue
        parts = folded(normalizer(word)).split()
        if len(parts) == 1 and letters.issuperset(parts[0]) and parts[0] not in ids:
            ids[parts[0]] = number
        else:
            lost.append(word)
    if not ids:
        raise InputError(f"{source}: the model can write none of the language model's words")
    if lost:
        _log.warning(
            "%s: %d of its %d words are not used, such as %s: the model cannot spell them, or they split or "
            "repeat another once case and punctuation are ignored",
            *(source, len(lost), len(lost) + len(ids), ", ".join(map(quote, lost[:3]))),
        )
    return ids


def _default_weights(bundle: Bundle, options: WordOptions) -> LmWeights:
    """Returns the language-model weights saved with the model, or defaults if there are none.

    A CTC model has already learnt an implicit language model, so by default it weights an external one less.
    """
    if bundle.lm:
        return bundle.lm.weights
    if options.lm and "ctc" in bundle.structure().model.loss_weights():
        return LmWeights(0.5, 1.5)
    return LmWeights()


def _word_ids(ngram: NGram | None, tokenizer: Tokenizer) -> dict[str, list[int]]:
    """Maps each normalised word of the n-gram model to its ids there. Several words may normalise alike."""
    numbers = defaultdict(list)
    for number, word in enumerate(ngram.words if ngram else ()):
        if word.lower() not in (START, END, UNKNOWN):
            numbers[written_form(word, tokenizer.normalizer)].append(number)
    return dict(numbers)


def _spellings(tokenizer: Tokenizer, options: WordOptions, numbers: dict[str, list[int]]) -> _Spellings:
    if options.lexicon:
        spellings = _from_lexicon(options.lexicon, tokenizer)
    elif isinstance(tokenizer, PhoneTokenizer):
        spellings = {word: ways for word, ways in tokenizer.spellings.items() if word != UNKNOWN}
    elif not numbers:
        raise InputError("the lexicon search needs words: give --lm or --lexicon")
    else:
        spellings = {word: [tokens] for word in numbers if (tokens := _spelt(word, tokenizer))}
    if lost := [word for word in numbers if word not in spellings]:
        source, count = options.lm or "the model's n-gram", f"{len(lost)} of its {len(numbers)} words"
        _log.warning("%s: there is no spelling for %s, such as %s", source, count, _some(lost))
    return spellings


def _from_lexicon(path: str | os.PathLike[str], tokenizer: Tokenizer) -> _Spellings:
    ids = {token: number for number, token in enumerate(tokenizer.tokens) if number != tokenizer.blank}
    unit_ids = cache(partial(_unit_ids, ids=ids, normalizer=tokenizer.normalizer))
    entries, spellings, problems = read_lexicon(as_path(path)), defaultdict(list), []
    for (word, units), line in entries.items():
        if foreign := [unit for unit in units if not unit_ids(unit)]:
            unit = quote(foreign[0])
            problems.append(f"{path}:{line}: {quote(word)} has {unit}, which is no token of the model")
        elif (text := written_form(word, tokenizer.normalizer)) != UNKNOWN:
            spellings[text].append([number for unit in units for number in unit_ids(unit)])
    if len(problems) > len(entries) / 2:
        raise InputError(f"{problems[0]} ({len(problems)} of {len(entries)} entries are like it)")
    if problems:
        _log.warning("%s; %d of %d entries are left out for that", problems[0], len(problems), len(entries))
    return dict(spellings)


def _unit_ids(unit: str, ids: dict[str, int], normalizer: Normalizer) -> list[int]:
    """Returns the token ids for `unit`, one symbol (such as a phone or letter) of a lexicon's pronunciation.

    `ids` maps tokens to ids. Other cases and Unicode forms of `unit` are tried too, and [] means that none
    fits.
    """
    rules = (replace(normalizer, case=case, punctuation="keep") for case in ("keep", "lower", "upper"))
    for form in (unit, *(rule(unit) for rule in rules), unit.swapcase()):
        if form in ids:
            return [ids[form]]
        if len(unit) == 1 and form and all(each in ids for each in form):
            return [ids[each] for each in form]
    return []


def _add_hotwords(
    spellings: _Spellings, hotwords: Sequence[str], tokenizer: Tokenizer
) -> list[tuple[str, ...]]:
    """Adds to the lexicon `spellings` any words of `hotwords` that it lacks, and returns the hotwords.

    Each hotword is returned as a tuple of normalised words. One that `tokenizer` cannot spell is left out,
    with a warning.
    """
    phrases = []
    for hotword in hotwords:
        words = tuple(tokenizer.normalizer(hotword).split())
        new = {word: _spelt(word, tokenizer) for word in words if word not in spellings}
        if lost := [word for word, tokens in new.items() if not tokens] if words else [hotword]:
            cause = f"the model has no spelling of {_some(lost)}"
            _log.warning("hotword %s cannot apply: %s", quote(hotword), cause)
        else:
            spellings |= {word: [tokens] for word, tokens in new.items()}
            phrases.append(words)
    return phrases


def _spelt(word: str, tokenizer: Tokenizer) -> list[int]:
    if tokenizer.choices or tokenizer.unknown(word) or tokenizer.normalizer(word) != word:
        return []
    return tokenizer.encode(word)


def _some(words: Iterable[str]) -> str:
    return ", ".join(map(quote, list(words)[:3]))
