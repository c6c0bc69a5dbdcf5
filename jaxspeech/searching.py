"""A user's decoding options, checked against the model."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Search
from jaxspeech.core.padded import Padded
from jaxspeech.text.quoting import quote
from jaxspeech.text.tokenizer import Tokenizer
from jaxspeech.zoo import Bundle

_log = logging.getLogger(__name__)

WIDEST_BEAM = 256


def choose_search(
    bundle: Bundle, method: str | None, beam: int | None, hotwords: Iterable[str] | None
) -> Search:
    model = bundle.structure().model
    if method is not None and method not in model.search_methods:
        raise InputError(
            f"search {method!r}: a {bundle.family.name} model has {', '.join(model.search_methods)}"
        )
    if beam is not None and (type(beam) is not int or not 1 <= beam <= WIDEST_BEAM):
        raise InputError(f"beam {beam!r} is not a number from 1 to {WIDEST_BEAM}")
    if beam is not None and (method == "greedy" or model.search_methods == ("greedy",)):
        raise InputError("greedy search has no beam")
    if isinstance(hotwords, str) or not isinstance(hotwords, Iterable | None):
        raise InputError("hotwords takes a list; write hotwords=[text]")
    if (wanted := [word for word in hotwords or () if word.strip()]) and not model.takes_hotwords:
        raise InputError(
            "this model takes no hotwords; they need a Paraformer trained with model.hotwords.enabled"
        )
    return Search(method, beam, _encode(wanted, bundle.tokenizer))


def _encode(hotwords: list[str], tokenizer: Tokenizer) -> Any:
    entries = set()
    for word in hotwords:
        try:
            if not (ids := tokenizer.encode(word)):
                raise InputError("nothing of it is left under the model's text rules")
            entries.add(tuple(ids))
        except InputError as error:
            _log.warning("hotword %s cannot apply: %s", quote(word), error)
    return (
        Padded.from_rows([np.array(ids, np.int32) for ids in sorted(entries)]).filled(-1) if entries else None
    )
