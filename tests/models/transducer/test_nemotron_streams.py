import numpy as np
import pytest

from jaxspeech.decode.streaming import CompiledStreamer, StreamBatcher, joined_rows
from jaxspeech.models.zoo import open_model
from tests.models.transducer.oracles import BLANK, CLIPS, features, greedy_steps, save_random


@pytest.mark.long
def test_streams_of_a_nemotron_folder_give_transformers_tokens(tmp_path):
    model, extractor = save_random(tmp_path, "nemotron")
    bundle = open_model(str(tmp_path))
    batcher = StreamBatcher(CompiledStreamer(bundle.structure(), None, batch_sizes=(2,)), bundle.parameters)
    buffers = [batcher.open() for _ in CLIPS]
    for turn in range(17):
        for buffer, clip in zip(buffers, CLIPS, strict=True):
            buffer.add(np.array_split(clip, 17)[turn], last=turn == 16)
        batcher.advance(buffers)
    for buffer, clip in zip(buffers, CLIPS, strict=True):
        steps = greedy_steps(model, features(extractor, clip))
        labels = [token for token in steps if token != BLANK]
        assert 2 < len(labels) < len(steps)
        assert joined_rows(buffer.decoded).tokens.values.tolist() == labels
