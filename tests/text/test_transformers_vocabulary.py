import json

import pytest

from jaxspeech.core.errors import InputError
from jaxspeech.text.tokenizer import load_tokenizer
from jaxspeech.text.transformers_vocabulary import save_for_transformers, tokenizer_from_transformers

UPPER = ["<pad>", "<s>", "</s>", "<unk>", "|", "E", "T", "A", "'"]
PAD_LAST = ["a", "e", "t", "ch", "|", "[UNK]", "[PAD]"]
FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>", "|", "E", "T", "A"]
MMS = ["<blank>", *FAIRSEQ[1:]]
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
        (["<pad>", "|", *"\u03a3\u039f"], {"do_lower_case": True}, "\u03c3\u03bf\u03c2 \u03bf\u03c2"),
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
        ({"vocab": {"eng": {"a": 0}}, "tokenizer_config": {"target_lang": "tur"}}, '"eng".*target_lang'),
        ({"vocab": {"a": 0}}, "pad token"),
        ({"vocab": {"a": 0}, "config": {"pad_token_id": 0}}, 'pad_token_id 0 is "a"'),
        ({"vocab": {"<pad>": 0, "a": 1, "b": 1}}, "share id 1"),
        ({"vocab": {"<pad>": "0"}}, "whole number"),
        ({"config": {"vocab_size": 6}}, "beyond the 6 outputs"),
        ({"tokenizer_config": {"added_tokens_decoder": 3}}, "damaged"),
    ],
)
def test_an_unusable_vocabulary_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        tokenizer_from_transformers(write(tmp_path, UPPER, files))


@pytest.mark.parametrize(
    ("tokens", "config", "blank", "warning"),
    [
        (UPPER, {"pad_token_id": 0}, 0, ""),
        (FAIRSEQ, {"pad_token_id": 1}, 1, ""),
        (FAIRSEQ, {"pad_token_id": 0}, 0, '0 is "<s>", but the tokeniser\'s pad token is "<pad>"'),
        (FAIRSEQ, {}, 0, 'taking "<s>"'),
        (FAIRSEQ, {"pad_token_id": None}, 1, ""),
        (MMS, {"pad_token_id": 0}, 0, 'taking "<blank>"'),
        (MMS, {"pad_token_id": 1}, 1, 'has "<blank>", which is not its pad token'),
        (["E", "T", "A", "[blank]"], {"pad_token_id": 3}, 3, ""),
        (["E", "T", "A", "<ctc_blank>"], None, 3, ""),
        (["-", "|", "E", "T", "A"], {"pad_token_id": 0}, 0, ""),
        (["-", "|", "E", "T", "A", "<pad>"], {}, 5, ""),
        (["E", "T", "A"], {"pad_token_id": 3, "vocab_size": 4}, 3, ""),
        (UPPER, {"pad_token_id": 5}, 0, '5 is "E"; taking "<pad>"'),
        (UPPER, {"pad_token_id": 4}, 0, '4 is "|"; taking "<pad>"'),
        (UPPER, {"pad_token_id": 9}, 0, "9 is no token"),
        (UPPER, {"pad_token_id": -1}, 0, "-1 is no token"),
        (UPPER, {"pad_token_id": True}, 0, "True is no token"),
    ],
)
def test_the_blank_is_the_one_that_the_loss_used_and_a_conflict_is_said(
    tmp_path, caplog, tokens, config, blank, warning
):
    tokenizer = tokenizer_from_transformers(
        write(tmp_path, tokens, None if config is None else {"config": config})
    )
    assert tokenizer.blank == blank
    assert warning in caplog.text and bool(warning) == bool(caplog.text)
    silent = [index for index, token in enumerate(tokens) if len(token) > 1]
    assert tokenizer.decode([blank, *silent, *tokenizer.encode("tea"), blank]) == "TEA"


def test_a_vocabulary_for_each_language_gives_that_of_the_target_language(tmp_path):
    nested = {"eng": {"<pad>": 0, "|": 1, "a": 2}, "tur": {"b": 0, "|": 1, "<pad>": 2}}
    stale = {"0": {"content": "<pad>", "special": True}}
    settings = {"target_lang": "tur", "added_tokens_decoder": stale}
    files = {"vocab": nested, "tokenizer_config": settings, "config": {"pad_token_id": 2}}
    tokenizer = tokenizer_from_transformers(write(tmp_path, [], files))
    assert (tokenizer.tokens, tokenizer.blank) == (("b", "|", "<pad>"), 2)


def test_an_added_token_can_be_the_blank_and_spells_nothing_if_it_is_special(tmp_path):
    added = {"2": {"content": "gap", "special": True}, "3": {"content": "ch", "special": False}}
    files = {"tokenizer_config": {"added_tokens_decoder": added}, "config": {"pad_token_id": 2}}
    tokenizer = tokenizer_from_transformers(write(tmp_path, ["a", "|"], files))
    assert (tokenizer.blank, tokenizer.decode(range(4))) == (2, "a ch")


def test_turkish_capitals_are_lowered_as_turkish(tmp_path):
    files = {"tokenizer_config": {"do_lower_case": True}}
    tokenizer = tokenizer_from_transformers(write(tmp_path, ["<pad>", "|", *"I\u0130\u015e"], files))
    assert tokenizer.decode([2, 3, 4]) == "\u0131i\u015f" and tokenizer.encode("I\u0130\u015e") == [2, 3, 4]


@pytest.mark.parametrize(
    ("tokens", "settings", "blank"), [(FAIRSEQ, {}, 0), (MMS, {}, 0), (PAD_LAST, BRACKETS, 6)]
)
def test_an_export_has_one_blank_for_both_loss_and_decoder(tmp_path, caplog, tokens, settings, blank):
    transformers = pytest.importorskip("transformers")
    config = {"config": {"pad_token_id": blank, "vocab_size": len(tokens) + 1}}
    ours = tokenizer_from_transformers(write(tmp_path, tokens, config | {"tokenizer_config": settings}))
    save_for_transformers(ours, tmp_path)
    caplog.clear()
    assert tokenizer_from_transformers(tmp_path) == ours and not caplog.text
    theirs, (t, e) = transformers.Wav2Vec2CTCTokenizer.from_pretrained(tmp_path), ours.encode("te")
    assert theirs.decode([blank, t, t, e, blank, e]).lower() == "tee"
