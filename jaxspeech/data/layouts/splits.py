"""Choosing the training, validation or test part of a corpus by its name."""

import logging
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal

from jaxspeech.core.errors import InputError
from jaxspeech.text.quoting import quote, quote_some

_log = logging.getLogger(__name__)

Use = Literal["train", "valid", "test"]
Route = tuple[str, ...]

_WORDS: dict[str, Use] = {
    "train": "train",
    "training": "train",
    "trainset": "train",
    "dev": "valid",
    "devset": "valid",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
    "testset": "test",
    "eval": "test",
}
_MOST_LISTED = 12


@lru_cache(1024)
def use_of(name: str) -> Use | None:
    """The last word decides, since Kaldi's `train_dev` is held out from `train`."""
    uses = [_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _WORDS]
    return uses[-1] if uses else None


def splits_in(relative: str) -> Route:
    """The folders of a relative path that are named as splits."""
    return tuple(filter(use_of, re.split(r"[/\\]", relative)[:-1]))


def by_split(routes: Mapping[Route, list[int]]) -> dict[str, list[int]]:
    """A folder that holds all the splits is not one, as in `training_data/train` and `training_data/test`."""
    depth, splits = 0, dict[str, list[int]]()
    while len({route[depth] for route in routes}) == 1 and all(len(route) > depth + 1 for route in routes):
        depth += 1
    for route, places in routes.items():
        splits.setdefault(route[depth], []).extend(places)
    return {name: sorted(places) for name, places in splits.items()}


def choose_split(corpus: Path, names: Collection[str], use: Use | None) -> str:
    fitting = [name for name in names if use is None or use_of(name) == use]
    if use and len(fitting) > 1:  # `train` beside its variants, such as `train_sp`
        fitting = [name for name in fitting if name.lower().partition(".")[0] in _WORDS] or fitting
    if len(fitting) != 1:
        fault = f"no {use} split" if not fitting else f"several {use} splits" if use else "several splits"
        raise InputError(f"{corpus}: holds {fault}; name one by itself: {listed(fitting or names)}")
    _log.info(f"{corpus}: reading {quote(fitting[0])}" + f", of {listed(names)}" * (len(names) > 1))
    return fitting[0]


def listed(names: Collection[str]) -> str:
    return quote_some(sorted(names), _MOST_LISTED, counting=True)
