"""What the search, the recogniser and the training data need of a Whisper model."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Bool, Float, Float32, Int32

from jaxspeech.core.model import Emissions
from jaxspeech.core.padded import Padded
from jaxspeech.decode.whisper.controls import Controls
from jaxspeech.ops.windows import resized


class Memory(NamedTuple):
    """Attention's keys and values, each laid out as its product with a few queries runs fastest."""

    key: Float[Array, "batch head depth time"]
    value: Float[Array, "batch head time depth"]

    def resized(self, time: int) -> "Memory":
        return Memory(resized(self.key, time, 3), resized(self.value, time, 2))


class Listened(NamedTuple):
    """A batch of encoded windows: each layer's memory of them, and what the model makes of each at first."""

    memory: list[Memory]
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

    def remembered(self, tokens: Int32[Array, "batch token"], audio: list[Memory]) -> list[Memory]:
        """Returns self-attention's keys and values for a prompt, which saves a step for each token."""


@runtime_checkable
class ReadsWindows(Protocol):
    """A model that hears a window of fixed length at a time, and is steered by control tokens."""

    controls: Controls
    window_samples: int

    def stepper(self) -> Stepper: ...

    def listen(self, stepper: Any, audio: Padded) -> tuple[list[Memory], Int32[Array, " batch"]]:
        """Returns each layer's memory of the windows, and how many of their frames have audio."""

    def first_impression(self, stepper: Any, memory: list[Memory]) -> tuple[Array, Array]:
        """Returns the token of each row's likeliest language, and the probability that it has no speech."""

    def timed(self, stepper: Any, listened: Listened, tokens: Padded) -> Emissions:
        """Returns the times and confidences of the text `tokens`."""
