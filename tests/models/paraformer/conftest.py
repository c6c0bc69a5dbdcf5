import pytest

from jaxspeech.data.audio import read_audio


@pytest.fixture(scope="session")
def clip(speech):
    return read_audio(speech / "an4/audio/ftmj/an211-ftmj-b.flac", 16000)
