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
from jaxspeech.decode.transducer.scorer import TakesScorers
from jaxspeech.decode.whisper.networks import ReadsWindows
from jaxspeech.inference.search.running import HostSearch
from jaxspeech.inference.search.scorers import scored_search
from jaxspeech.inference.search.words import WordOptions, WordSources, lexicon_search, open_search
from jaxspeech.inference.windows.options import WindowOptions, WindowSearch, window_search
from jaxspeech.models.zoo import Bundle
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

WIDEST_BEAM = 256
_OPEN = "open"
_ON_HOST = ("lexicon", _OPEN)
AnySearch = Search | HostSearch | WindowSearch


def choose_search(
    bundle: Bundle,
    method: str | None = None,
    beam: int | None = None,
    hotwords: Iterable[str] | None = None,
    words: WordOptions | None = None,
    windows: WindowOptions | None = None,
) -> AnySearch:
    return SearchChooser(bundle, method, beam, words, windows)(hotwords)


class SearchChooser:
    """Gives the search for any list of hotwords. The other options are checked once, and stay the same."""

    def __init__(
        self,
        bundle: Bundle,
        method: str | None = None,
        beam: int | None = None,
        words: WordOptions | None = None,
        windows: WindowOptions | None = None,
    ) -> None:
        bundle, windows = replace(bundle, parameters={}), windows or WindowOptions()
        model, words = bundle.structure().model, words or WordOptions()
        if bundle.language and windows.language == bundle.language:  # It has chosen the weights already.
            windows = replace(windows, language=None)
        if not offers(model, ReadsWindows):
            windows.refuse(bundle.family.name)
        methods = (*model.search_methods, *(_ON_HOST if offers(model, ScoresFrames) else ()))
        if method is not None and method not in methods:
            raise InputError(f"search {method!r}: a {bundle.family.name} model has {', '.join(methods)}")
        _check_numbers(beam, words)
        if beam is not None and (method == "greedy" or methods == ("greedy",)):
            raise InputError("greedy search has no beam")
        self._bundle, self._model, self._method, self._beam = bundle, model, method, beam
        self._words, self._windows = WordSources(bundle, words), windows
        self._may_score_words = _OPEN in methods and method in (None, *_ON_HOST)
        self._given = next((name for name, value in vars(words).items() if value is not None), None)
        if self._given and not self._may_score_words and not offers(model, TakesScorers):
            cause = f"search {method!r}" if _OPEN in methods else f"a {bundle.family.name} model"
            kinds = "lexicon search of CTC and LF-MMI models"
            kinds = kinds if self._given == "lexicon" else f"open or {kinds} and for transducers"
            raise InputError(f"{self._given} is for the {kinds}, not for {cause}")

    def __call__(self, hotwords: Iterable[str] | None = None) -> AnySearch:
        bundle, model, method, beam = self._bundle, self._model, self._method, self._beam
        wanted = hotword_list(hotwords)
        if offers(model, TakesScorers):
            return scored_search(self._words, method, beam, wanted)
        if offers(model, ReadsWindows):
            return window_search(bundle, method, beam, wanted, self._windows)
        if self._may_score_words and (
            method or self._given or wanted or bundle.lm or bundle.tokenizer.choices
        ):
            return (open_search if self._is_open() else lexicon_search)(self._words, beam, wanted)
        if wanted and offers(model, ScoresFrames):
            raise InputError(f"search {method!r} takes no hotwords; the open and lexicon searches do")
        if wanted and not model.takes_hotwords:
            raise InputError(
                "this model takes no hotwords; they need Whisper, a transducer, a CTC model, or a Paraformer "
                "trained with model.hotwords.enabled or model.seaco.enabled"
            )
        return Search(method, beam, _encode(wanted, bundle.tokenizer))

    def _is_open(self) -> bool:
        """A model's own n-gram keeps to the lexicon search by default, as it was validated with that."""
        options, bundle = self._words.options, self._bundle
        needs_lexicon = bool(options.lexicon or bundle.tokenizer.choices)
        if self._method == _OPEN and needs_lexicon:
            raise InputError("search 'open' spells words with the model's letters, so it takes no lexicon")
        return self._method == _OPEN or not (self._method or needs_lexicon or (bundle.lm and not options.lm))


def hotword_list(hotwords: Iterable[str] | None) -> list[str]:
    listed = list(hotwords) if isinstance(hotwords, Iterable) else []
    if isinstance(hotwords, str) or not isinstance(hotwords, Iterable | None):
        raise InputError("hotwords takes a list; write hotwords=[text]")
    if not all(isinstance(word, str) for word in listed):
        raise InputError("hotwords takes one list of strings, for all the inputs")
    return [word for word in listed if word.strip()]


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
