"""The tokens that tell a Whisper model what to write, and the rules for what it may write next."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float32, Int32

from jaxspeech.core.errors import InputError
from jaxspeech.text.languages import DETECT, LANGUAGES, language_code

Task = Literal["transcribe", "translate"]
# The first time of a window is at most this many frames, which is a second.
LATEST_FIRST_TIME = 50


@dataclass(frozen=True)
class Controls:
    """The ids of a model's control tokens, which follow its `start` text tokens. `end` is one of those.

    The last control tokens are times, one for each boundary of the window's `frames`. The decoder has room
    for `positions` tokens. It never writes the `suppressed` ones, nor starts with one of `suppressed_first`.
    """

    start: int
    end: int
    languages: int
    multilingual: bool
    frames: int
    positions: int
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()

    @property
    def translate(self) -> int:
        return self.start + 1 + self.languages

    @property
    def transcribe(self) -> int:
        return self.translate + 1

    @property
    def unknown_language(self) -> int:
        """Stands for a language that is yet to be detected. Whisper leaves this token, startoflm, unused."""
        return self.translate + 2

    @property
    def previous(self) -> int:
        """Opens a prompt."""
        return self.translate + 3

    @property
    def no_speech(self) -> int:
        return self.translate + 4

    @property
    def no_times(self) -> int:
        return self.translate + 5

    @property
    def first_time(self) -> int:
        return self.translate + 6

    @property
    def size(self) -> int:
        return self.first_time + self.frames + 1

    @property
    def longest_prompt(self) -> int:
        return self.positions // 2 - 1

    @property
    def longest_text(self) -> int:
        """The most text tokens in a window that has no prompt and no times."""
        return self.positions - len(self.prefix(self.unknown_language)) - 1

    def prefix(self, language: Any, task: Task = "transcribe", timed: bool = False) -> list[Any]:
        """Returns the tokens that come before the text, given the token of its `language`."""
        choices = [language, self.translate if task == "translate" else self.transcribe]
        return [self.start, *(choices if self.multilingual else []), *([] if timed else [self.no_times])]

    def language_token(self, name: object) -> int:
        """Returns the token of the language that a user names, where None and "auto" ask for detection."""
        if name is None or name == DETECT:
            return self.unknown_language if self.multilingual else self.start + 1
        known = LANGUAGES[: self.languages if self.multilingual else 1]
        if (code := language_code(name)) not in known:
            cause = "has no token for it" if self.multilingual else "knows only English"
            raise InputError(f"language {name!r}: this model {cause}")
        return self.start + 1 + known.index(code)

    def language_of(self, token: int) -> str:
        return LANGUAGES[token - self.start - 1]


def permitted(
    controls: Controls,
    logits: Float32[Array, "beam vocabulary"],
    tokens: Int32[Array, "beam position"],
    first: Int32[Array, ""],
    at: Int32[Array, ""],
    timed: Bool[Array, ""],
) -> Float32[Array, "beam vocabulary"]:
    """Returns `logits` with minus infinity for each token that may not come at position `at`.

    `tokens` holds a prefix up to position `first`, and then what has been written. If `timed`, each segment
    of text lies between an opening and a closing time, and the times never go back.
    """
    ids, count = np.arange(controls.size), at - first
    is_text = (ids < controls.start) & ~np.isin(ids, controls.suppressed)
    untimed = is_text & ((count > 0) | ~np.isin(ids, controls.suppressed_first))

    places = jnp.arange(tokens.shape[1])
    is_time = (tokens >= controls.first_time) & (places >= first) & (places < at)
    after_time, after_text = is_time[:, at - 1, None], (count > 1) & ~is_time[:, at - 2, None]
    opened, closed = after_time & ~after_text, after_time & after_text
    earliest = jnp.where(is_time, tokens, controls.first_time - 1).max(axis=1, keepdims=True) + ~closed
    times = (ids >= earliest) & ~opened & ((count > 0) | (ids <= controls.first_time + LATEST_FIRST_TIME))
    text = is_text & (count > 0) & (~closed | (ids == controls.end))
    # The probability of a boundary is spread over many times, so they compete with the text as one.
    any_time = jax.nn.logsumexp(jnp.where(times, logits, -jnp.inf)[:, controls.first_time :], axis=1)
    text &= (any_time <= jnp.where(text, logits, -jnp.inf).max(axis=1))[:, None]
    return jnp.where(jnp.where(timed, times | text, untimed), logits, -jnp.inf)
