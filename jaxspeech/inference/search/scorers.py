"""Builds a transducer's search from the user's options, with scorers for hotwords and an n-gram."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.decode.transducer.hotwords import HotwordScorer
from jaxspeech.decode.transducer.ngram import DEFAULT_WEIGHTS, NGramScorer, folded
from jaxspeech.decode.transducer.scorer import Scorer
from jaxspeech.inference.search.words import WordOptions
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.lexicon import is_mark
from jaxspeech.text.ngram import NGram
from jaxspeech.text.quoting import quote, quote_some
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

_HOTWORD_SCORE = 1.5


def scored_search(
    bundle: Bundle, method: str | None, beam: int | None, hotwords: Sequence[str], options: WordOptions
) -> Search:
    """Chooses the beam search if any option needs it, or the model has an n-gram and `method` is None."""
    chosen = {"hotwords": hotwords or None} | vars(options)
    given = [name for name, value in chosen.items() if value is not None]
    if options.lexicon is not None:
        raise InputError("lexicon is for CTC and LF-MMI models; a transducer takes lm and hotwords")
    if method == "greedy" and given:
        raise InputError(f"{given[0]} is for the beam search, not for search 'greedy'")
    if method == "greedy" or not (method or beam or given or bundle.lm):
        return Search(method)
    if beam and beam < (options.n_best or 1):
        raise InputError(f"n_best {options.n_best} needs a beam at least as wide, not {beam}")
    tokenizer, scorers = bundle.tokenizer, list[Scorer]()
    spellings = [tokenizer.spelling(token) for token in range(len(tokenizer))]
    phrases = _written_forms(hotwords, tokenizer)
    if phrases:
        bonus = _HOTWORD_SCORE if options.hotword_score is None else options.hotword_score
        scorers.append(HotwordScorer.of(phrases, spellings, bonus))
    if ngram := options.ngram(bundle):
        ids = _word_ids(ngram, tokenizer, str(options.lm or "the model's n-gram"))
        weights = options.weights(bundle.lm.weights if bundle.lm else DEFAULT_WEIGHTS)
        scorers.append(NGramScorer.of(ngram, ids, spellings, weights, folded(" ".join(phrases)).split()))
    elif unused := [name for name in given if name in ("lm_weight", "word_score")]:
        raise InputError(f"{unused[0]} needs an n-gram, and the model has none; give --lm")
    return Search("beam", beam, scorers=tuple(scorers), n_best=options.n_best)


def _written_forms(hotwords: Sequence[str], tokenizer: Tokenizer) -> dict[str, int]:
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


def _word_ids(ngram: NGram, tokenizer: Tokenizer, source: str) -> dict[str, int]:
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
