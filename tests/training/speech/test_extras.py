from unittest.mock import Mock

import numpy as np
import pytest

from jaxspeech import Batch, InputError, Padded
from jaxspeech.core.model import Needs
from jaxspeech.data.examples import Examples
from jaxspeech.io.loading import Position
from jaxspeech.training.speech.auxiliary_inputs import AuxiliaryInputs
from jaxspeech.training.speech.teacher import Teacher

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"


def test_other_labels_follow_the_utterance_and_are_never_its_own():
    examples = Examples([None] * 9, [bytes([number] * 2) for number in range(9)], np.dtype(np.uint8))
    extras = AuxiliaryInputs(Mock(needs=Needs(other_labels=6)), examples, None, 0)

    def others(numbers, epoch=0):
        empty = Padded.from_rows([np.zeros(0, np.int32)] * len(numbers), 1)
        return extras(Batch(empty, empty, np.array(numbers)), Position(epoch)).other_labels.tolist()

    assert others([3, 5, -1])[1] == others([5])[0] != others([5], epoch=1)[0]
    assert all(number not in row for number, row in enumerate(others(range(9))))


def test_a_token_gets_the_mean_of_the_vectors_that_transformers_gives_its_pieces():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    found = Teacher(TEACHER, 384).token_vectors([[" RUBOUT", " ", "SI", "X"], [], ["北", "京"]], 5)
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(TEACHER),
        transformers.AutoModel.from_pretrained(TEACHER),
    )
    with torch.no_grad():
        english, chinese = (
            model(**tokenizer(text, return_tensors="pt"))[0][0, 1:-1].numpy()
            for text in ("rubout six", "北京")
        )
    assert len(english) > 2
    np.testing.assert_allclose(
        found[0, :4], [english[:-1].mean(axis=0), 0 * english[0], english[-1], english[-1]], atol=1e-4
    )
    np.testing.assert_allclose(found[2, :2], chinese, atol=1e-4)
    assert not found[1].any()
    with pytest.raises(InputError, match=r"needs model\.teacher\.width=384, not 768"):
        Teacher(TEACHER, 768)
