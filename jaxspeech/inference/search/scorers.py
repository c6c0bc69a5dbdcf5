"""Builds a transducer's search from the user's options, with scorers for hotwords and an n-gram."""

from collections.abc import Sequence

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.decode.transducer.hotwords import HotwordScorer
from jaxspeech.decode.transducer.ngram import DEFAULT_WEIGHTS, NGramScorer
from jaxspeech.decode.transducer.scorer import Scorer
from jaxspeech.inference.search.words import WordSources, written_forms
from jaxspeech.text.scripts import folded

_HOTWORD_SCORE = 1.5


def scored_search(
    words: WordSources, method: str | None, beam: int | None, hotwords: Sequence[str]
) -> Search:
    """Chooses the beam search if any option needs it, or the model has an n-gram and `method` is None."""
    bundle, options = words.bundle, words.options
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
    phrases = written_forms(hotwords, tokenizer)
    if phrases:
        bonus = _HOTWORD_SCORE if options.hotword_score is None else options.hotword_score
        scorers.append(HotwordScorer.of(phrases, spellings, bonus))
    if ngram := words.ngram:
        weights = options.weights(bundle.lm.weights if bundle.lm else DEFAULT_WEIGHTS)
        favoured, shared = folded(" ".join(phrases)).split(), words.on_device
        scorers.append(
            scorer := NGramScorer.of(
                ngram, words.known.ids, spellings, weights, favoured, shared.get("grams")
            )
        )
        shared["grams"] = scorer.grams
    else:
        options.refuse_weights()
    return Search("beam", beam, scorers=tuple(scorers), n_best=options.n_best)
