"""What the search, the recogniser and the training data need of a Whisper model."""

from typing import NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Bool, Float, Float32, Int32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.decode.whisper.controls import Controls


class Memory(NamedTuple):
    """Attention's keys and values, each laid out as its product with a few queries runs fastest."""

    key: Float[Array, "*layer batch head depth time"]
    value: Float[Array, "*layer batch head time depth"]


class Listened(NamedTuple):
    """A batch of encoded windows: cross-attention's memory, and what the model makes of each at first."""

    memory: Memory
    frames: Int32[Array, " batch"]
    language: Int32[Array, " batch"]
    no_speech: Float32[Array, " batch"]


class Stepper(Protocol):
    """A decoder that takes one token at a time. It is a pytree of its weights."""

    def __call__(
        self,
        tokens: Int32[Array, "slot beam"],
        positions: Int32[Array, " slot"],
        seen: Bool[Array, "slot beam entry"],
        cache: list[Memory],
        audio: list[Memory],
    ) -> tuple[Float32[Array, "slot beam vocabulary"], list[Memory]]:
        """Returns the next logits, and the cache with hypothesis `b` written to entry `position * beam + b`.

        `seen` marks the entries that each hypothesis attends to. The lists have an item for each layer.
        """


@runtime_checkable
class ReadsWindows(Protocol):
    """A model that hears a window of fixed length at a time, and is steered by control tokens."""

    controls: Controls
    window_samples: int

    def listen(self, audio: Padded) -> Listened: ...

    def stepper(self) -> Stepper: ...

    def remembered(self, memory: Memory, tokens: Int32[Array, "batch token"]) -> Memory:
        """Returns self-attention's keys and values for a prompt, which saves a step for each token."""

    def timed(self, listened: Listened, tokens: Padded) -> Emissions:
        """Returns the times and confidences of the text `tokens`."""
