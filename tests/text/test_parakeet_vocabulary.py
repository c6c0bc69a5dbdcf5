import json
import random

import pytest
import sentencepiece
import tokenizers

from jaxspeech.core.errors import InputError
from jaxspeech.text.extension import extended
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.parakeet_vocabulary import from_nemo, from_transformers, save_for_transformers
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer, load_tokenizer
from tests.text.subword_models import TEXTS, nemo_model

RUSSIAN = ["привет мир, привет всем", "мир вам"] * 2


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_ids_and_text_are_those_of_sentencepiece(algorithm, byte_fallback, tmp_path):
    model = nemo_model(algorithm, byte_fallback=byte_fallback)
    from_nemo(model).save(tmp_path)
    tokenizer, reference = load_tokenizer(tmp_path), sentencepiece.SentencePieceProcessor(model_proto=model)
    assert tokenizer == from_nemo(model) and tokenizer.blank == len(reference) == len(tokenizer) - 1
    units = [
        *" ".join(TEXTS).split(),
        *" " * 40,
        "[noise]",
        "\u200b",
        "ﬁ",
        *("你é😀" if byte_fallback else ""),
    ]
    generator = random.Random(0)
    for text in ("".join(generator.choices(units, k=8)) for _ in range(200)):
        assert tokenizer.encode(text) == (ids := reference.encode(text))
        assert tokenizer.decode([tokenizer.blank, *ids]) == reference.decode(ids)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_control_tokens_are_never_text(algorithm):
    tokenizer, text = from_nemo(nemo_model(algorithm)), "<|nospeech|> <pad><unk> <blank>"
    assert tokenizer.decode([0, 1, 2, tokenizer.blank]) == ""
    assert tokenizer.unknown("a <pad> ▁ 你\ud800") == ["▁", "\ud800", "<", ">", "你"]
    for able in (extended(tokenizer, [text], 5), from_nemo(nemo_model(algorithm, byte_fallback=True))):
        assert able.decode(able.encode(text)) == text


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_only_a_vocabulary_in_small_letters_lowers_text(byte_fallback):
    for lower, expected in ((False, "The dog."), (True, "the dog.")):
        tokenizer = from_nemo(nemo_model(lower=lower, byte_fallback=byte_fallback))
        assert tokenizer.decode(tokenizer.encode("The dog.")) == expected


def test_a_file_may_lack_the_blank_or_have_a_pad_token_after_it(tmp_path):
    library = tokenizers.SentencePieceBPETokenizer()
    library.train_from_iterator(TEXTS, vocab_size=60, show_progress=False)
    for added in ([], ["<blank>"], ["<pad>"]):
        library.add_special_tokens(added)
        library.save(str(tmp_path / "tokenizer.json"))
        tokenizer = from_transformers(tmp_path, 61, 60)
        assert (len(tokenizer), tokenizer.blank) == (61, 60)
        assert tokenizer.encode(TEXTS[1]) == library.encode(TEXTS[1]).ids
    for size, blank, cause in ((50, 49, "has 62 tokens"), (70, 69, "has 62 tokens"), (61, 30, "id 30")):
        with pytest.raises(InputError, match=f"tokenizer.json: .*{cause}"):
            from_transformers(tmp_path, size, blank)


def test_what_is_no_such_tokeniser_is_refused(tmp_path):
    for content, cause in (
        ("{}", "not a tokeniser"),
        (tokenizers.ByteLevelBPETokenizer().to_str(), "only BPE"),
    ):
        (tmp_path / "tokenizer.json").write_text(content)
        with pytest.raises(InputError, match=f"tokenizer.json: {cause}"):
            from_transformers(tmp_path, 3, 2)
    for model in (b"", b"text", nemo_model()[:1001]):
        with pytest.raises(InputError, match="not a SentencePiece model"):
            from_nemo(model)
    with pytest.raises(InputError, match="cannot hold these tokens"):
        save_for_transformers(PieceTokenizer.build(["你好"], Normalizer()), tmp_path, ctc=True)


def exportable():
    yield from_nemo(nemo_model(byte_fallback=True))
    yield extended(from_nemo(nemo_model("unigram")), RUSSIAN, 5)
    yield SentencePieceTokenizer.build(TEXTS, Normalizer(), 60)
    yield CharacterTokenizer.build(TEXTS, Normalizer())


@pytest.mark.parametrize("ctc", [False, True])
def test_an_export_reads_back_with_the_same_ids(ctc, tmp_path):
    for tokenizer in exportable():
        save_for_transformers(tokenizer, tmp_path, ctc)
        back = from_transformers(tmp_path, len(tokenizer), tokenizer.blank)
        assert all(back.spelling(token) == tokenizer.spelling(token) for token in range(len(tokenizer)))
        assert back.tokens[back.blank] == ("<pad>" if ctc else "<blank>")
        assert json.loads((tmp_path / "tokenizer_config.json").read_text())["pad_token"] in back.tokens


@pytest.mark.slow
@pytest.mark.parametrize("ctc", [False, True])
def test_transformers_reads_an_export(ctc, tmp_path):
    transformers = pytest.importorskip("transformers")
    for tokenizer in exportable():
        save_for_transformers(tokenizer, tmp_path, ctc)
        theirs, ids = transformers.AutoTokenizer.from_pretrained(tmp_path), tokenizer.encode(TEXTS[1])
        assert len(theirs) == len(tokenizer) and ("<blank>" in theirs.get_vocab()) != ctc
        assert (theirs.pad_token_id if ctc else theirs.get_vocab()["<blank>"]) == tokenizer.blank
        assert theirs(TEXTS[1]).input_ids[isinstance(tokenizer, CharacterTokenizer) :] == ids
        spaced = [each for token in ids for each in (token, tokenizer.blank)]
        assert theirs.decode(spaced, skip_special_tokens=True) == TEXTS[1]


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_a_new_script_gets_short_spellings_and_leaves_old_text_alone(algorithm):
    old = from_nemo(nemo_model(algorithm))
    new, letters = extended(old, RUSSIAN + TEXTS, 10), {*"".join(RUSSIAN)} - {*" ,"}
    assert new.tokens[: old.blank] == old.tokens[:-1] and new.tokens[new.blank :] == ("<blank>",)
    assert len(new) == len(old) + len(letters) + 10
    assert all(new.encode(text) == old.encode(text) for text in TEXTS)
    assert [new.tokens[token] for token in new.encode("привет мир,")] == ["▁привет", "▁мир", ","]


def test_a_language_in_the_old_letters_gets_pieces_for_what_recurs():
    old = SentencePieceTokenizer.build(TEXTS, Normalizer(), 60)
    new = extended(old, ["habari, 99 habari, 99 zuku"], 50)
    assert new.tokens[: len(old)] == old.tokens and new.blank == 0
    assert len(new.encode("habari")) == 1 and all(
        token.strip("▁") in "habari" for token in new.tokens[len(old) :]
    )
    assert extended(old, ["a"], 50) is old


def test_characters_get_only_characters():
    new = extended(CharacterTokenizer.build(["ab"], Normalizer()), ["ac ac | d"], 9)
    assert new.tokens == ("<pad>", "|", "a", "b", "c", "d")
