from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxspeech import InputError, Padded
from jaxspeech.core.capabilities import Streams
from jaxspeech.core.policy import Precision
from jaxspeech.decode.streaming import CompiledStreamer, StreamBatcher, first_row, joined_rows
from jaxspeech.models.criterion import Criterion
from jaxspeech.nn.chunks import Chunks
from jaxspeech.testing import CAPABILITY_CHECKS, Contract
from tests.models.chunked import CONFIGS, babble, chunked_bundle


def streamed(batcher, clips, generator):
    """Streams open at random times, and get pieces of random sizes or nothing. One more hears only NaN."""
    left, buffers = dict(enumerate([*clips, np.nan * clips[-1]])), {}
    while left:
        fed = [index for index in left if generator.random() < 0.5]
        for index in fed:
            size, samples = int(10 ** generator.uniform(1.5, 4.2)), left.pop(index)
            buffers.setdefault(index, batcher.open()).add(samples[:size], last=size > len(samples))
            left |= {} if size > len(samples) else {index: samples[size:]}
        batcher.advance([buffers[index] for index in fed])
    *rows, poisoned = (joined_rows(buffers[index].decoded) for index in sorted(buffers))
    assert not poisoned.finite
    return rows


@pytest.mark.parametrize(
    "name",
    [
        "conformer",
        "tdt",
        pytest.param("rnnt_without_history", marks=pytest.mark.slow),
        pytest.param("ctc_frame_by_frame", marks=pytest.mark.long),
        pytest.param("tdt_on_plain_subsampling", marks=pytest.mark.long),
    ],
)
def test_streams_give_the_offline_tokens_for_any_length_cutting_and_neighbours(name):
    bundle = chunked_bundle(name)
    structure, chunk = bundle.structure(), bundle.config.streaming.frames
    compiled = CompiledStreamer(structure, None, batch_sizes=(4,), padding=np.nan)
    stride, window = compiled.streamer.stride, compiled.streamer.span - compiled.streamer.lead
    edges = [160, 400, window, stride, 2 * stride + window, *range(3 * stride, 3 * stride + 1400, 160)]
    sizes = [0, 1, *(edge + offset for edge in edges for offset in (-1, 0)), 4 * stride - 160, 48000]
    clips = [babble(size, 48000 - size) for size in sizes]
    decode = jax.jit(lambda parameters, audio: structure.bind(parameters).decode(audio))
    offline = [first_row(decode(bundle.parameters, Padded.from_rows([clip], 48000))) for clip in clips]

    batcher = StreamBatcher(compiled, bundle.parameters)
    for found, expected in zip(streamed(batcher, clips, np.random.default_rng(0)), offline, strict=True):
        for ours, whole in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(ours, whole, atol=2e-5, strict=True)

    longest = offline[-1]
    assert len(set(longest.tokens.values.tolist())) > 1
    assert (longest.starts[1:] > longest.ends[:-1]).any(), "no blank was written"
    if "rnnt" not in name:
        assert (longest.starts // chunk < (longest.ends - 1) // chunk).any(), (
            "no token crosses a chunk's edge"
        )


@pytest.mark.long
@pytest.mark.parametrize("name", ["conformer", "tdt"])
@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_a_batch_of_streams_runs_in_half_precision(name, precision):
    bundle, clips = chunked_bundle(name), [babble(8000, seed) for seed in range(6)]
    structure = bundle.structure(Precision.parse(precision))
    batcher = StreamBatcher(CompiledStreamer(structure, None, batch_sizes=(4,)), bundle.parameters)
    decode = jax.jit(lambda parameters, audio: structure.bind(parameters).decode(audio))
    offline = [first_row(decode(bundle.parameters, Padded.from_rows([clip]))) for clip in clips]
    pairs = zip(streamed(batcher, clips, np.random.default_rng(0)), offline, strict=True)
    assert sum(np.array_equal(ours.tokens.values, whole.tokens.values) for ours, whole in pairs) >= 4


@pytest.mark.long
def test_a_streaming_conformer_passes_the_contracts_check():
    CAPABILITY_CHECKS[Streams](Contract(chunked_bundle("conformer").structure().model))


@pytest.mark.long
def test_a_chunk_whose_attention_runs_in_blocks_gives_the_offline_tokens():
    bundle, clip = chunked_bundle("conformer"), babble(800_000)
    structure = replace(bundle, config=replace(bundle.config, streaming=Chunks(True, 520, 520))).structure()
    batcher = StreamBatcher(CompiledStreamer(structure, None), bundle.parameters)
    (buffer := batcher.open()).add(clip, last=True)
    batcher.advance([buffer])
    decode = jax.jit(lambda parameters, audio: structure.bind(parameters).decode(audio))
    found, expected = (
        joined_rows(buffer.decoded),
        first_row(decode(bundle.parameters, Padded.from_rows([clip]))),
    )
    np.testing.assert_array_equal(found.tokens.values, expected.tokens.values)
    np.testing.assert_allclose(found.confidences, expected.confidences, atol=2e-5)


def test_the_steps_of_a_stream_of_a_week_do_not_overflow():
    streamer = chunked_bundle("conformer").structure().model.streamer()
    frames = (7 * 86400 * 100 - 2 - 7) // 4 + 1
    assert streamer.steps(7 * 86400 * 16000) == -(-frames // 3)


def test_settings_that_need_the_whole_utterance_are_refused():
    with pytest.raises(ValueError, match="set cmvn to global"):
        replace(CONFIGS["conformer"], cmvn="utterance")
    with pytest.raises(ValueError, match="use criterion ctc"):
        replace(CONFIGS["conformer"], criterion=Criterion("mmi"))
    unbounded = replace(CONFIGS["conformer"], streaming=Chunks(True, 3, 2**31 - 1))
    with pytest.raises(InputError, match="a stream keeps at most"):
        replace(chunked_bundle("conformer"), config=unbounded).structure().model.streamer().start()
