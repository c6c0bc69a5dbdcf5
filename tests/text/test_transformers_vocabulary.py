import json

import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.text.tokenizer import load_tokenizer
from jaxspeech.text.transformers_vocabulary import tokenizer_from_transformers

UPPER = ["<pad>", "<s>", "</s>", "<unk>", "|", "E", "T", "A", "'"]
PAD_LAST = ["a", "e", "t", "ch", "|", "[UNK]", "[PAD]"]
BRACKETS = {"pad_token": "[PAD]", "unk_token": "[UNK]"}


def write(folder, tokens, files=None):
    files = {"vocab": {token: index for index, token in enumerate(tokens)}} | (files or {})
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("tokens", "settings", "text"),
    [
        (UPPER, {}, "TEE A'T"),
        (UPPER, {"do_lower_case": True}, "tee at"),
        (PAD_LAST, BRACKETS, "ache tee"),
        (["a", "<pad>", "_", "B", "<unk>"], {"word_delimiter_token": "_"}, "aB Ba"),
    ],
)
def test_ids_and_text_match_transformers(tmp_path, tokens, settings, text):
    transformers = pytest.importorskip("transformers")
    theirs = transformers.Wav2Vec2CTCTokenizer(write(tmp_path, tokens) / "vocab.json", **settings)
    theirs.save_pretrained(tmp_path)
    ours = tokenizer_from_transformers(tmp_path)
    ids = theirs(text).input_ids
    assert (ours.blank, len(ours)) == (theirs.pad_token_id, len(theirs))
    assert ours.encode(text) == ids
    assert ours.decode(ids) == theirs.decode(ids, group_tokens=False) == text


def test_a_folder_without_a_vocabulary_has_no_tokenizer(tmp_path):
    assert tokenizer_from_transformers(tmp_path) is None


def test_text_takes_the_case_of_the_vocabulary(tmp_path):
    tokenizer = tokenizer_from_transformers(write(tmp_path, UPPER))
    assert tokenizer.decode(tokenizer.encode("Tea")) == "TEA"


def test_special_tokens_are_neither_read_nor_written(tmp_path):
    tokenizer = tokenizer_from_transformers(write(tmp_path, UPPER))
    assert tokenizer.unknown("<s>|") == ["<", "S", ">", "|"]
    assert tokenizer.decode([1, 5, 3, 2]) == "E"
    tokenizer.save(tmp_path / "saved")
    assert load_tokenizer(tmp_path / "saved") == tokenizer


@pytest.mark.parametrize("outputs", [7, 9, 12])
def test_there_is_one_token_for_each_output(tmp_path, outputs):
    files = {
        "special_tokens_map": BRACKETS | {"pad_token": {"content": "[PAD]"}},
        "added_tokens": {"<s>": 7, "</s>": 8},
        "config": {"vocab_size": outputs},
    }
    tokenizer = tokenizer_from_transformers(write(tmp_path, PAD_LAST, files))
    assert (len(tokenizer), tokenizer.blank) == (outputs, 6)
    assert tokenizer.decode(range(outputs)) == "aetch"


@pytest.mark.parametrize("letters", [["ท", "\u0e33"], ["e", "\u0301"]])
def test_normalising_never_rewrites_the_vocabulary_s_own_letters(tmp_path, letters):
    tokenizer = tokenizer_from_transformers(write(tmp_path, ["<pad>", "|", *letters]))
    assert tokenizer.encode("".join(letters)) == [2, 3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"vocab": {"eng": {"a": 0}}}, "each language"),
        ({"vocab": {"a": 0}}, "pad token"),
        ({"vocab": {"<pad>": 0, "a": 1, "b": 1}}, "share id 1"),
        ({"vocab": {"<pad>": "0"}}, "whole number"),
        ({"config": {"vocab_size": 6}}, "beyond the 6 outputs"),
        ({"tokenizer_config": {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}}, "phonemes"),
        ({"tokenizer_config": {"added_tokens_decoder": 3}}, "damaged"),
    ],
)
def test_an_unusable_vocabulary_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        tokenizer_from_transformers(write(tmp_path, UPPER, files))
