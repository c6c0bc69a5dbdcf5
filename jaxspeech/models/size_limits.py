"""Checks a model's size settings against limits, and finds the setting to blame when a model is too large."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jax
from flax import nnx

from jaxspeech.core.errors import InputError
from jaxspeech.core.model import Model
from jaxspeech.io import limits
from jaxspeech.io.config_file import flattened, nested
from jaxspeech.io.settings import dump_settings, parse_settings
from jaxspeech.models.family import Family

# A setting whose key has one of these endings must lie in the range beside it.
_RANGES = {
    ("sample_rate",): (limits.LOWEST_SAMPLE_RATE, limits.HIGHEST_SAMPLE_RATE),
    ("layers", "layers_without_attention"): (0, limits.MOST_LAYERS),
    ("window_ms", "hop_ms"): (0, limits.LONGEST_WINDOW_MS),
    (".width", "hidden", "heads", "channels", "bins"): (0, limits.LARGEST_SIZE),
    ("taps", "frames", "stride", "strides", "upsampling"): (0, limits.LARGEST_SIZE),
    ("entries", "code_width", "final_width", "negatives"): (0, limits.LARGEST_SIZE),
    ("masks", "distractors", "ahead", "behind"): (0, limits.LARGEST_SIZE),
    ("mask_span", "hotwords.longest", "search.beam"): (0, limits.LARGEST_SIZE),
    ("adapter_width", "relative_buckets", "relative_distance"): (0, limits.LARGEST_SIZE),
    # A large number is how these say "no bound", but it must fit in an int32.
    ("frequency_width", "time_width", "history"): (0, 2**31 - 1),
}
_USUAL_TOKENS = 256
# Tripling a size keeps it odd if it was, and a multiple of whatever it was a multiple of.
_GROWTH = 3


def check_sizes(source: str, config: object) -> None:
    for key, value in flattened({"model": dump_settings(config)}).items():
        for low, high in (span for endings, span in _RANGES.items() if key.endswith(endings)):
            for number in value if isinstance(value, list) else [value]:
                if isinstance(number, int | float) and not low <= number <= high:
                    allowed = f"{low:,} to {high:,}"
                    raise InputError(f"{source}: {key} is {number}, outside the limits of {allowed}")


def sized_model(family: Family, config: Any, tokens: int) -> Model:
    """Builds a model without allocating weights, to measure its size.

    `tokens` is the vocabulary size, or 0 if that is unknown, in which case the minimum of 2 is used.
    """
    return family.model(family.for_new_vocabulary(config), max(tokens, 2), 0)


def weight_bytes(family: Family, config: Any, tokens: int) -> int:
    weights = jax.tree.leaves(nnx.state(sized_model(family, config, tokens)))
    return 4 * sum(math.prod(weight.shape) for weight in weights)


def costliest_size(family: Family, config: Any, tokens: int) -> str:
    """Names the setting, or the vocabulary, most to blame for a model being larger than the default one.

    Each is scored by its log ratio to its default, times how steeply the weights' size grows with it. So
    doubling a width (quadratic) counts twice as much as doubling the depth (linear), and a setting that adds
    no weights counts for nothing. Returns a phrase for an error message, or "" if nothing is to blame.
    """
    size, blame = math.log(weight_bytes(family, config, tokens)), {"": 0.0}
    for name, excess, grown in _oversized(family, config, tokens):
        blame[name] = excess * (math.log(grown) - size)
    return max(blame, key=blame.__getitem__)


def _oversized(family: Family, config: Any, tokens: int) -> Iterator[tuple[str, float, int]]:
    """Yields a triple for each size setting that exceeds its default, and for a large vocabulary.

    The triple is a description, `log(value / default)`, and the bytes that the model's weights would take if
    that value were tripled.
    """
    if tokens > _USUAL_TOKENS:
        grown = weight_bytes(family, config, _GROWTH * tokens)
        yield f"its vocabulary of {tokens:,} tokens", math.log(tokens / _USUAL_TOKENS), grown
    settings, defaults = (flattened(dump_settings(each)) for each in (config, family.config()))
    for key, value in settings.items():
        if (largest := _largest(value)) > (usual := _largest(defaults[key])):
            tripled = jax.tree.map(lambda number: _GROWTH * number, value)
            with suppress(InputError):  # Some sizes cannot grow alone, as the number of heads cannot.
                larger = parse_settings(family.config, nested(settings | {key: tripled}))
                excess = math.log(largest) - math.log(usual)
                yield f"model.{key}={value}", excess, weight_bytes(family, larger, tokens)


def _largest(setting: object) -> int:
    """Returns the largest integer in a setting, which may be a list, and at least 1."""
    return max([1, *(number for number in jax.tree.leaves(setting) if type(number) is int)])
