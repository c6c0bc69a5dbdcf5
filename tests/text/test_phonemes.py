"""Vocabularies of phonemes: our own, and those of transformers' `Wav2Vec2PhonemeCTCTokenizer`."""

import json
import unicodedata
from dataclasses import replace

import numpy as np
import pytest

import jaxspeech
from jaxspeech import InputError
from jaxspeech.models.wav2vec2 import FAMILY
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.scoring import score
from jaxspeech.text.tokenizer import load_tokenizer
from jaxspeech.text.transformers_vocabulary import save_for_transformers, tokenizer_from_transformers
from tests.export.sources import CLIP, random_bundle
from tests.export.test_transformers import assert_same_in_transformers
from tests.training.runs import run, toy_command

transformers = pytest.importorskip("transformers")

# Each of these would be changed, or made equal to another, by NFKC, a change of case or removing punctuation.
TEXT = "tʰ th S s s. ʃ ã ɛ̃ ə5 tʃ t ??"
TOKENIZER = PhonemeTokenizer.build([TEXT, "t | s"])


def test_phonemes_come_back_as_they_were_written_and_after_saving(tmp_path):
    TOKENIZER.save(tmp_path)
    assert (tokenizer := load_tokenizer(tmp_path)) == TOKENIZER
    assert len(set(ids := tokenizer.encode(TEXT))) == len(TEXT.split())
    assert tokenizer.decode(ids) == tokenizer.scored_form(TEXT) == TEXT
    assert [(span.first, span.last) for span in tokenizer.words(ids)] == [(at, at) for at in range(len(ids))]


def test_a_letter_with_a_combining_mark_is_its_precomposed_form_whichever_the_vocabulary_has():
    apart = unicodedata.normalize("NFD", "ã")
    assert PhonemeTokenizer.build([f"ã {apart}"]).tokens == ("<pad>", "ã")
    for own in ("ã", apart):
        tokenizer = replace(TOKENIZER, tokens=("<pad>", own))
        assert (
            tokenizer.encode(f"ã {apart}") == [1, 1] and tokenizer.scored_form(f"ã {apart}") == f"{own} {own}"
        )


def test_the_word_delimiter_is_learnt_but_the_error_rate_counts_only_phonemes():
    assert TOKENIZER.encode("t | s")[1] == 1 and TOKENIZER.decode(TOKENIZER.encode("t | s")) == "t s"
    found = score([TOKENIZER.scored_form("tʰ ã | tʃ s")], [TOKENIZER.scored_form("th ã tʃ s")])
    assert (found.word_errors, found.words) == (1, 4)


def test_what_would_damage_phonemes_or_is_not_phonemes_is_refused():
    for rule, value in {"form": "NFKC", "case": "lower", "punctuation": "remove"}.items():
        with pytest.raises(InputError, match=f"{rule} cannot be {value}"):
            TOKENIZER.with_normalizer(replace(TOKENIZER.normalizer, **{rule: value}))
    with pytest.raises(InputError, match=r'phonemes outside the vocabulary: "ts", "<pad>"$'):
        TOKENIZER.encode("t ts <pad> ts")
    with pytest.raises(InputError, match="every transcript is empty"):
        PhonemeTokenizer.build(["", "|"])
    with pytest.raises(InputError, match="a space after each phoneme"):
        PhonemeTokenizer.build(f"word{number}" for number in range(3000))


@pytest.mark.parametrize("delimiter", [None, "|"])
def test_transformers_tokeniser_gives_its_ids_and_text_here_and_again_when_sent_back(tmp_path, delimiter):
    tokens = ["<pad>", "<s>", "</s>", "<unk>", *TEXT.split(), "|"]
    (tmp_path / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    kind = transformers.Wav2Vec2PhonemeCTCTokenizer
    oracle = kind(str(tmp_path / "vocab.json"), word_delimiter_token=delimiter, do_phonemize=False)
    oracle.save_pretrained(tmp_path)
    tokenizer, text = tokenizer_from_transformers(tmp_path), f"{TEXT} | s"
    (back := tmp_path / "back").mkdir()
    save_for_transformers(tokenizer, back)
    assert tokenizer_from_transformers(back) == tokenizer
    for theirs in (oracle, transformers.AutoTokenizer.from_pretrained(back)):
        assert tokenizer.encode(text) == (ids := theirs(text).input_ids)
        assert tokenizer.decode([0, *ids]) == theirs.decode([0, *ids])


@pytest.mark.long
def test_a_folder_of_phonemes_transcribes_aligns_is_scored_fine_tuned_and_exported(tmp_path):
    tokenizer = PhonemeTokenizer.build(["tʰ S s. ã | tʃ"])
    random_bundle(FAMILY, FAMILY.examples[0], tokenizer).save(tmp_path / "own")
    assert_same_in_transformers(tmp_path / "own", folder := tmp_path / "theirs")
    recognizer = jaxspeech.load(folder)
    (heard,) = recognizer.transcribe([CLIP], 16000)
    assert heard.text.split() == [word.word for word in heard.words] and not tokenizer.unknown(heard.text)
    aligned = recognizer.align(CLIP, said := "tʰ ã | s. S tʃ", 16000)
    assert [word.word for word in aligned.words] == said.split()
    assert (np.diff([word.start for word in aligned.words]) > 0).all()
    command = toy_command(data := tmp_path / "data")
    for path in data.glob("*.jsonl"):
        rows = (json.loads(line) | {"text": "tʰ S | s."} for line in path.read_text().splitlines())
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = [f"init={folder}", "model.family=wav2vec2", "train.steps=2", f"output={tmp_path / 'run'}"]
    assert (result := run(*command, *settings)).status == 0, result.err
    assert load_tokenizer(tmp_path / "run/model") == replace(tokenizer, reserved=("<pad>",))
    scored = run("evaluate", data / "valid.jsonl", "--model", tmp_path / "run", "--json")
    assert json.loads(scored.out)["words"] == 3 * 7
    assert run("export", tmp_path / "run", "--format", "onnx", "-o", tmp_path / "onnx").status == 0
