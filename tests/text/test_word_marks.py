# ruff: noqa: RUF001
import pytest

from jaxspeech.text.letters import latin_sound, script_of
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.quoting import shown
from jaxspeech.text.tokenizer import CharacterTokenizer, load_tokenizer

RULES = Normalizer(case="lower", punctuation="in_words")


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Кто-то — «Иван»… - да?", "кто-то иван да"),
        ("¿Qué? 'L’eau' [sic]", "qué l'eau sic"),
        ("İstanbul'da IŞIK var.", "istanbul'da ışık var"),
        ("ΟΔΟΣ· Πώς είσαι;", "οδος πώς είσαι"),
        ("यह हिंदी है। धीरे-धीरे", "यह हिंदी है धीरे-धीरे"),
        ("مَرْحَبًا، كيف؟", "مَرْحَبًا كيف"),
        ("น้ำ ดีๆ กรุงเทพฯ!", "น้ำ ดีๆ กรุงเทพฯ"),
        ("你好，世界。", "你好 世界"),
        ("Col·legi", "col·legi"),
        ("ג׳ צה״ל", "ג׳ צה״ל"),
        ("Ինչո՞ւ։", "ինչու"),
        ("3.5%, R&D.", "3.5% r&d"),
    ],
)
def test_only_marks_that_belong_to_words_stay(text, spoken, tmp_path):
    CharacterTokenizer.build([text], RULES).save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.decode(tokenizer.encode(text)) == tokenizer.normalizer(spoken) == spoken


def test_a_mark_is_found_in_a_word_after_it_was_met_between_words():
    assert RULES.alphabet(["a - a 1. 1"] * 200 + ["a-a", "1.1"]) == set("a-1.")


def test_a_letter_has_the_sound_of_its_name():
    assert "".join(map(latin_sound, "тесляйδςकिبกเかéß")) == "TESLAIDSKIBKEKES"
    assert not any(map(latin_sound, "ь中3-"))


def test_japanese_is_one_script_and_marks_have_none():
    assert len(set(map(script_of, "中かカ"))) == 1
    assert list(map(script_of, "éтि1")) == ["Latin", "Cyrillic", None, None]


def test_invisible_characters_are_shown():
    assert list(map(shown, "\u200b\ufe0f\u0301я")) == ["\\u200b", "\\ufe0f", "◌\u0301", "я"]
