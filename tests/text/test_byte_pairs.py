import pytest

from jaxspeech import InputError
from jaxspeech.text.languages import LANGUAGES, language_code
from jaxspeech.text.published_rules import published_normalizer
from jaxspeech.text.tokenizer import load_tokenizer
from tests.models.whisper.small import END, TOKENIZER, TOKENS


@pytest.mark.parametrize(
    "text",
    ["", "the cat's hat.", "naïve Ünï", "नमस्ते दुनिया", "中文和English。好", "<|endoftext|> 🙂", "\0 \x7f"],
)
def test_any_text_comes_back_from_a_saved_tokeniser(text, tmp_path):
    TOKENIZER.save(tmp_path)
    saved = load_tokenizer(tmp_path)
    assert saved == TOKENIZER and END not in saved.encode(text) and saved.decode(saved.encode(text)) == text


def test_text_starts_with_a_space_and_is_merged_by_priority():
    assert [TOKENS[token] for token in TOKENIZER.encode("the  he a")] == ["Ġthe", "Ġ", "he", "Ġa"]


def test_a_chinese_character_is_a_word_with_all_its_bytes_and_its_punctuation():
    spans = TOKENIZER.words(TOKENIZER.encode("中好。 the"))
    assert [(span.word, span.first, span.last) for span in spans] == [
        ("中", 0, 1),
        ("好。", 2, 7),
        ("the", 8, 8),
    ]


def test_the_languages_are_those_of_transformers_in_their_order():
    theirs = pytest.importorskip("transformers.models.whisper.tokenization_whisper").LANGUAGES
    assert tuple(theirs) == LANGUAGES == tuple(map(language_code, theirs.values()))


def test_a_language_may_be_written_as_data_sets_write_it():
    assert set(map(language_code, ["zh", " ZH-cn", "zh_TW", "<|zh|>", "Mandarin", "Chinese (China)"])) == {
        "zh"
    }
    for wrong in ("", "xx", "English, French", 7, False):
        with pytest.raises(InputError, match="none of Whisper's"):
            language_code(wrong)


def test_published_rules_are_whispers_but_keep_vowel_signs():
    english, basic = map(published_normalizer, ("english", "basic"))
    assert english("Um, Mr. Gray's colour isn't twenty-one [cough]") == "mister gray is color is not 21"
    assert basic("Ça va (rires), NON?") == "ça va non"
    for text in ("नमस्ते दुनिया", "தமிழ் மொழி", "สวัสดี"):
        assert english(f"{text}!") == basic(f"{text}।") == text


def test_a_number_too_long_for_the_english_rules_is_refused():
    with pytest.raises(InputError, match="english normaliser cannot read the text"):
        published_normalizer("english")("7" * 5000)
