"""The contract must fail a search, a streamer or any other capability that is broken on purpose."""

from dataclasses import replace

import jax.numpy as jnp
import pytest

from jaxspeech import Emissions, Padded
from jaxspeech.core import capabilities
from jaxspeech.core.capabilities import EncoderStates, offers
from jaxspeech.decode.greedy import best_tokens, greedy_ctc
from jaxspeech.testing import CAPABILITY_CHECKS, Contract, ContractError, check_model
from tests.test_testing import Sound

HOP, WINDOW = 20, 5


def unmasked(padded):
    return Padded(padded.values, jnp.full_like(padded.lengths, padded.values.shape[1]))


def token_a_frame(logits, first_frame=0):
    ids, confidences, finite = best_tokens(logits)
    starts = jnp.broadcast_to(first_frame + jnp.arange(ids.shape[1]), ids.shape)
    return Emissions(logits.with_values(ids), starts, starts + 1, confidences, finite)


class FrameStreamer:
    stride, lead, span = WINDOW * HOP, 0, WINDOW * HOP

    def __init__(self, model):
        self.model = model

    def steps(self, samples):
        return -(-samples // self.stride)

    def start(self):
        return jnp.int32(0)

    def step(self, state, audio, hotwords):
        return state + WINDOW, token_a_frame(self.model(self.model.heard(audio)), state)

    def finish(self, state, hotwords):
        return token_a_frame(Padded(jnp.zeros((1, 1, 5)), jnp.zeros(1, jnp.int32)))


class Capable(Sound):
    """Offers every capability. Each frame is a token, and its decoder sums the tokens so far."""

    search_methods = ("greedy",)
    start = 1

    def centre(self, frames):
        return frames.values

    def encoder_states(self, audio, keys=None):
        final = self.encode(audio, keys)
        return EncoderStates(final, final.values[None])

    def most_frames(self, samples):
        return samples // HOP

    def pack_into(self, capacity):
        pass

    def decode(self, audio):
        return token_a_frame(self(audio))

    def next_logits(self, frames, labels, keys):
        before = jnp.pad(labels.filled(), ((0, 0), (1, 0)), constant_values=self.start)
        return self.head(before.cumsum(axis=1)[..., None] + frames.mean())

    def cached_decoder(self, frames, beam, steps):
        def step(ids, position, cache):
            return self.head((cache + ids)[:, None] + frames.mean()[:, 0]), self.remembered(cache + ids)

        return step, jnp.zeros(len(frames.lengths) * beam, jnp.int32)

    def remembered(self, cache):
        return cache

    def streamer(self):
        return FrameStreamer(self)

    def heard(self, audio):
        return audio


class SearchesThePadding(Sound):
    def decode(self, audio):
        return greedy_ctc(unmasked(self(audio)), self.blank)


class BeamSearchesThePadding(Sound):
    def search(self, audio, search):
        return super().search(unmasked(audio) if search.method == "beam" else audio, search)


class TimesByThePaddedLength(Sound):
    def decode(self, audio):
        emissions = super().decode(audio)
        return replace(emissions, ends=emissions.ends + audio.values.shape[1] // HOP)


class SearchesItsNeighbours(Sound):
    def decode(self, audio):
        logits = self(audio)
        return greedy_ctc(logits.with_values(logits.values - 9 * logits.mean().mean(axis=0)), self.blank)


class StreamsThePadding(Capable):
    def heard(self, audio):
        return unmasked(audio)


class StreamsMultiplyingByTheMask(Capable):
    """Right while the padding is zeros."""

    def heard(self, audio):
        return audio.with_values(audio.values + 0 * audio.values.sum())


class StreamsEachWindowCentred(Capable):
    def heard(self, audio):
        return audio.with_values(audio.values - audio.mean())


class CentresALayerOverThePadding(Capable):
    def encoder_states(self, audio, keys=None):
        final, by_layer = super().encoder_states(audio, keys)
        return EncoderStates(final, by_layer - by_layer.mean(axis=2, keepdims=True))


class PacksOutAFrame(Capable):
    lost = 0

    def pack_into(self, capacity):
        self.lost = 1

    def encoder_states(self, audio, keys=None):
        return super().encoder_states(Padded(audio.values, jnp.maximum(audio.lengths - self.lost * HOP, 0)))


class ForgetsItsCache(Capable):
    def remembered(self, cache):
        return 0 * cache


class ScoresThePadding(Capable):
    def frame_logits(self, audio):
        return unmasked(self(audio))


class AlignsThePadding(Capable):
    def align(self, audio, tokens):
        return super().align(unmasked(audio), tokens)


class CrashesInTheBeam(Sound):
    def search(self, audio, search):
        return 1 / 0 if search.method == "beam" else self.decode(audio)


class OnlyTrains(Capable):
    def decode(self, audio):
        raise NotImplementedError


def test_every_capability_has_a_check():
    protocols = {kind for kind in vars(capabilities).values() if getattr(kind, "_is_protocol", False)}
    assert {kind for kind in protocols if kind.__module__ == capabilities.__name__} == set(CAPABILITY_CHECKS)


@pytest.mark.parametrize("capability", CAPABILITY_CHECKS)
def test_a_sound_model_passes(capability):
    assert offers(Capable(), capability)
    CAPABILITY_CHECKS[capability](Contract(Capable()))


def test_a_plain_ctc_model_offers_only_what_its_base_class_gives():
    offered = {kind.__name__ for kind in CAPABILITY_CHECKS if offers(Sound(), kind)}
    assert offered == {"Transcribes", "ScoresFrames", "Aligns"}


@pytest.mark.parametrize(
    ("broken", "check"), [(SearchesThePadding, "transcribe"), (StreamsThePadding, "stream")]
)
def test_check_model_fails_a_search_or_a_streamer_that_depends_on_padding(broken, check):
    with pytest.raises(ContractError, match=f"^{check}: "):
        check_model(broken())


@pytest.mark.parametrize(
    ("broken", "capability", "symptom"),
    [
        (BeamSearchesThePadding, "Transcribes", "^transcribe: .* of search 'beam' with NaN in the padding"),
        (TimesByThePaddedLength, "Transcribes", "^transcribe: the ends of .* for a row alone"),
        (SearchesItsNeighbours, "Transcribes", "^transcribe: .* (alone|among other neighbours)"),
        (StreamsMultiplyingByTheMask, "Streams", "^stream: "),
        (StreamsEachWindowCentred, "Streams", "^stream: `(tokens|confidences)` changed"),
        (CentresALayerOverThePadding, "Encodes", "^encode: the layers' states for a row alone"),
        (PacksOutAFrame, "PacksFrames", "^packing: the final states changed"),
        (ForgetsItsCache, "DecodesWithCache", "^cached_decoder: the logits changed"),
        (ScoresThePadding, "ScoresFrames", "^frames: the logits for a row alone"),
        (AlignsThePadding, "Aligns", "^align: "),
    ],
)
def test_a_broken_capability_fails_its_check(broken, capability, symptom):
    with pytest.raises(ContractError, match=symptom):
        CAPABILITY_CHECKS[getattr(capabilities, capability)](Contract(broken()))


def test_a_model_whose_decode_is_a_stub_passes_with_a_warning():
    with pytest.warns(UserWarning, match="searches are not checked"):
        check_model(OnlyTrains())


def test_a_search_that_crashes_is_no_stub():
    with pytest.raises(ZeroDivisionError):
        check_model(CrashesInTheBeam())
