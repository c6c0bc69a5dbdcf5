"""Protocols for what a model can do beyond training, such as streaming. Test for one with `offers`.

A model need not inherit from a protocol: it is enough to have the protocol's methods and attributes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeGuard, TypeVar, runtime_checkable

from jaxtyping import Array, Float32

from jaxspeech.core.keys import Keys
from jaxspeech.core.model import Emissions, Model, Search, Streamer
from jaxspeech.core.padded import Padded

# Takes each row's last token, its position and the cache, and returns the next logits and the new cache.
CachedStep: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array]]

_Capability = TypeVar("_Capability")


class EncoderStates(NamedTuple):
    """The output after any final norm. `by_layer` has its stack's input, then each layer's output."""

    final: Padded
    by_layer: Float32[Array, "layer batch time width"]

    def with_final(self, layer: Callable[[Array], Array]) -> "EncoderStates":
        return self._replace(final=self.final.with_values(layer(self.final.values)))


@runtime_checkable
class Encodes(Protocol):
    """A model that gives its encoder's states, by layer and frame."""

    def encoder_states(self, audio: Padded, keys: Keys | None = None) -> EncoderStates: ...


@runtime_checkable
class PacksFrames(Encodes, Protocol):
    """A model whose encoder can skip a batch's padding in inference, so that unlike lengths batch well."""

    def most_frames(self, samples: int) -> int:
        """Returns a tight upper bound on the number of encoder frames for a clip of `samples`."""

    def pack_into(self, capacity: int) -> None:
        """Promises this bound model that its batch has at most `capacity` real frames in all."""


class Transcribes(Protocol):
    """A model that turns audio into timed tokens, by any of its `search_methods`."""

    search_methods: tuple[str, ...]
    takes_hotwords: bool

    def search(self, audio: Padded, search: Search) -> Emissions: ...


@runtime_checkable
class DecodesWithCache(Encodes, Protocol):
    """A model with an autoregressive decoder that keeps a cache. `start` is its start-of-text token."""

    start: int

    def next_logits(self, frames: Padded, labels: Padded, keys: Keys | None) -> Array:
        """Returns the decoder's next-token logits at every position, teacher-forced with `labels`."""

    def cached_decoder(self, frames: Padded, beam: int, steps: int) -> tuple[CachedStep, Array]:
        """Returns a function that runs one decoder step, and an empty key-value cache for `steps` tokens.

        The function takes each hypothesis's last token, the position and the cache. It returns the next-token
        logits and the new cache. Each row of `frames`, the encoder's output, has `beam` hypotheses.
        """


@runtime_checkable
class ScoresFrames(Protocol):
    """A model that gives CTC-style logits for each frame, and so can be decoded with a lexicon."""

    blank: int

    def frame_logits(self, audio: Padded) -> Padded: ...


class Aligns(Protocol):
    """A model that finds when each token of a known transcript is spoken."""

    def align(self, audio: Padded, tokens: Padded) -> Emissions: ...


class Streams(Protocol):
    """A model that decodes audio while it arrives, with the same result as decoding it whole."""

    def streamer(self) -> Streamer: ...


def offers(model: Model, capability: Callable[..., _Capability]) -> TypeGuard[_Capability]:
    """Tells whether a model has a capability, which is a protocol such as `Streams`."""
    # `Model` gives every subclass these three methods, so having them proves nothing.
    in_earnest: dict[Any, Callable[[], bool]] = {
        Transcribes: lambda: bool(model.search_methods),
        Aligns: lambda: type(model).align is not Model.align,
        Streams: lambda: model.streamer() is not None,
    }
    if capability in in_earnest:
        return in_earnest[capability]()
    return isinstance(model, capability)  # type: ignore[arg-type]
