"""Checks a user's decoding options against the model, and chooses the search."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from jaxspeech.core.capabilities import ScoresFrames, offers
from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.core.padded import Padded
from jaxspeech.decode.lexicon_search import LexiconSearch
from jaxspeech.decode.transducer.scorer import TakesScorers
from jaxspeech.decode.whisper.networks import ReadsWindows
from jaxspeech.inference.search.scorers import scored_search
from jaxspeech.inference.search.words import WordOptions, lexicon_search
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch, window_search
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

WIDEST_BEAM = 256
_LEXICON = "lexicon"


def choose_search(
    bundle: Bundle,
    method: str | None = None,
    beam: int | None = None,
    hotwords: Iterable[str] | None = None,
    words: WordOptions | None = None,
    windows: WindowOptions | None = None,
) -> Search | LexiconSearch | WindowSearch:
    model, words, windows = bundle.structure().model, words or WordOptions(), windows or WindowOptions()
    if bundle.language and windows.language == bundle.language:  # It has chosen the weights already.
        windows = replace(windows, language=None)
    if not offers(model, ReadsWindows):
        windows.refuse(bundle.family.name)
    methods = model.search_methods
    if offers(model, ScoresFrames):
        methods = (*methods, _LEXICON)
    if method is not None and method not in methods:
        raise InputError(f"search {method!r}: a {bundle.family.name} model has {', '.join(methods)}")
    _check_numbers(beam, words)
    if beam is not None and (method == "greedy" or methods == ("greedy",)):
        raise InputError("greedy search has no beam")
    if isinstance(hotwords, str) or not isinstance(hotwords, Iterable | None):
        raise InputError("hotwords takes a list; write hotwords=[text]")
    wanted = [word for word in hotwords or () if word.strip()]
    if offers(model, TakesScorers):
        return scored_search(bundle, method, beam, wanted, words)
    given = next((name for name, value in vars(words).items() if value is not None), None)
    if given and (_LEXICON not in methods or method not in (None, _LEXICON)):
        cause = f"search {method!r}" if _LEXICON in methods else f"a {bundle.family.name} model"
        also = "" if given == "lexicon" else " and for transducers"
        raise InputError(f"{given} is for the lexicon search of CTC and LF-MMI models{also}, not for {cause}")
    if offers(model, ReadsWindows):
        return window_search(bundle, method, beam, wanted, windows)
    if method == _LEXICON or (method is None and (given or bundle.lm or bundle.tokenizer.choices)):
        return lexicon_search(bundle, words, beam, wanted)
    if wanted and not model.takes_hotwords:
        if _LEXICON in methods:
            raise InputError(
                "this model takes no hotwords outside the lexicon search; add --lm (jaxspeech lm makes one) "
                "or --lexicon, or use a transducer such as --model parakeet"
            )
        raise InputError(
            "this model takes no hotwords; they need Whisper, a transducer, the lexicon search of a CTC "
            "model, or a Paraformer trained with model.hotwords.enabled"
        )
    return Search(method, beam, _encode(wanted, bundle.tokenizer))


def _check_numbers(beam: int | None, words: WordOptions) -> None:
    for name, count in (("beam", beam), ("n_best", words.n_best)):
        if count is not None and (type(count) is not int or not 1 <= count <= WIDEST_BEAM):
            raise InputError(f"{name} {count!r} is not a number from 1 to {WIDEST_BEAM}")
    for name in ("lm_weight", "word_score", "hotword_score"):
        value = getattr(words, name)
        if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"{name} {value!r} is not a finite number")
    if (words.lm_weight or 0) < 0:
        raise InputError(f"lm_weight {words.lm_weight} is negative")


def _encode(hotwords: list[str], tokenizer: Tokenizer) -> Any:
    entries = set()
    for word in hotwords:
        try:
            if not (ids := tokenizer.encode(word)):
                raise InputError("nothing of it is left under the model's text rules")
            entries.add(tuple(ids))
        except InputError as error:
            _log.warning("hotword %s cannot apply: %s", quote(word), error)
    rows = [np.array(ids, np.int32) for ids in sorted(entries)]
    return Padded.from_rows(rows).filled(-1) if rows else None
