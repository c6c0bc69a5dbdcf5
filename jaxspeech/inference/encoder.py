"""A pretrained encoder as a module to build on, and `load_encoder`, which makes one."""

import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxspeech.core.errors import InputError
from jaxspeech.core.keys import Keys
from jaxspeech.core.padded import Padded
from jaxspeech.core.parameters import Pretrained, Structure, check_parameters, parameters_of, part_of
from jaxspeech.core.policy import Precision
from jaxspeech.data.audio_values import AudioInput
from jaxspeech.inference.embedding import Embedder, Layers, layer_states
from jaxspeech.io.names import DEFAULT_MODEL
from jaxspeech.models.zoo import read_model
from jaxspeech.nn.lora import merged
from jaxspeech.text.quoting import quote

# A model with no vocabulary is built with a head of this size, which is then removed.
_NO_TOKENS = 2


class Encoder(Pretrained):
    """A speech model's encoder with its weights, as a Flax NNX module. `jaxspeech.load_encoder` makes one.

    It takes audio at `sample_rate`, and gives a vector of `width` for every `frame_seconds`, at each of
    `layers` layers. Its parameters are named as the whole model's are, under `network`.
    """

    def __init__(self, network: Any, width: int, layers: int) -> None:
        self.network, self.width, self.layers = network, width, layers
        self.sample_rate, self.frame_seconds = network.sample_rate, network.encoder_frame_seconds

    def __call__(self, audio: Padded, keys: Keys | None = None, layers: Layers = "last") -> Padded:
        """Returns float32 states shaped (batch, frame, width), or (batch, frame, layer, width) for several.

        It is a pure function. `keys` switch on the dropout that the model was trained with.
        """
        if not isinstance(audio, Padded):
            raise InputError(
                f"an encoder takes a jaxspeech.Padded, not {type(audio).__name__}; use Padded.from_rows, or "
                "under fit name the audio in data.padded, as clips of one length are not padded"
            )
        return layer_states(self.network, audio, keys, layers)

    def embed(
        self, audio: Iterable[AudioInput], sample_rate: int | None = None, layers: Layers = "last"
    ) -> list[np.ndarray]:
        """Returns the states of each recording, as `Recognizer.embed` does. Each call compiles anew."""
        embedder = Embedder(Structure(self.network, keeps_policies=True))
        return embedder(parameters_of(self.network), audio, sample_rate, layers)


def load_encoder(
    name: str | os.PathLike[str] = DEFAULT_MODEL,
    precision: str = "auto",
    *,
    base: str | os.PathLike[str] | None = None,
    language: str | None = None,
) -> Encoder:
    """Loads the encoder of any model that `jaxspeech.load` takes, or of one that has no vocabulary.

    `base` is the base model of an adapter, if it has moved, and `language` chooses MMS's adapters.
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"load_encoder takes a model's name, a folder or a run, not {type(name).__name__}")
    parsed = Precision.parse(precision)
    name, base = os.fspath(name), None if base is None else os.fspath(base)
    family, read = read_model(name, base, language=language)
    if language is not None and family.languages_of(read.config).own != language:
        raise InputError(f"{name}: has no adapter for the language {quote(language)}, as MMS would")
    weights = merged(read.parameters, read.adapter.lora) if read.adapter else read.parameters
    tokens, blank = (len(read.tokenizer), read.tokenizer.blank) if read.tokenizer else (_NO_TOKENS, 0)
    network = family.model(read.config, tokens, blank)
    whole = Structure(network)
    parts, (layers, *_, width) = _traced(whole)
    for unused in {part_of(each) for each in whole.shapes} - parts:
        delattr(network, unused)
    structure = Structure(network, parsed)
    own = {key: value for key, value in weights.items() if part_of(key) in parts}
    own |= structure.initialize(0, [key for key in read.absent if part_of(key) in parts])
    check_parameters(name, own, structure.shapes)
    return Encoder(structure.bind(jax.device_put(own)), width, layers)


def _traced(structure: Structure[Any]) -> tuple[set[str], tuple[int, ...]]:
    """Returns the top-level parts of a model that its encoder reads, and the shape of its layers' states.

    Tracing finds them, so that no family has to list its own.
    """

    def states(parameters: dict[str, Any]) -> jax.Array:
        audio = Padded.from_rows([np.zeros(structure.model.sample_rate, np.float32)])
        keys = Keys.derive(0, 0, audio.lengths)
        by_layer: jax.Array = structure.bind(parameters).encoder_states(audio, keys).by_layer
        return by_layer

    abstract = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in structure.shapes.items()}
    program = jax.make_jaxpr(states)(abstract)
    operands = {id(operand) for equation in program.eqns for operand in equation.invars}
    inputs = zip(sorted(abstract), program.jaxpr.invars, strict=True)
    return {part_of(name) for name, each in inputs if id(each) in operands}, program.out_avals[0].shape
