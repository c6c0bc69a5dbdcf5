"""Fine-tuning on text that the vocabulary lacks: the suggested line, the new vocabulary and its rows."""

# ruff: noqa: RUF001
import json
import re
import shlex
import shutil
import string
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jaxspeech
from jaxspeech.core.errors import InputError
from jaxspeech.data.examples import encode_examples
from jaxspeech.data.utterance import Utterance
from jaxspeech.models.zoo import FAMILIES, Bundle
from jaxspeech.text.normalizer import Normalizer
from jaxspeech.text.parakeet_vocabulary import from_nemo
from jaxspeech.text.phonemes import PhonemeTokenizer
from jaxspeech.text.pieces import PieceTokenizer
from jaxspeech.text.tokenizer import CharacterTokenizer, SentencePieceTokenizer
from jaxspeech.training.speech import vocabulary_report
from jaxspeech.training.speech.config import Config, TokenizerConfig, read_config
from jaxspeech.training.speech.output_rows import helpful_rows
from jaxspeech.training.speech.parameters import first_parameters
from jaxspeech.training.speech.prepare import SpeechSetup
from jaxspeech.training.speech.start import find_start
from jaxspeech.training.speech.text_rules import with_spoken_text
from tests.docs.stand_ins import write_whisper
from tests.text.subword_models import nemo_model
from tests.training.runs import TOY, ToyConfig, column, run
from tests.training.speech.test_added_tokens import started

ENGLISH = CharacterTokenizer.build([string.ascii_uppercase + "'"], Normalizer(case="upper"))
VOCABULARIES = {
    "characters": lambda: ENGLISH,
    "lower": lambda: CharacterTokenizer.build(["abc"], Normalizer()),
    "punctuating": lambda: CharacterTokenizer.build(["Abc,."], Normalizer()),
    "subwords": lambda: from_nemo(nemo_model()),
    "sentencepiece": lambda: SentencePieceTokenizer.build(["a cab"], Normalizer(case="lower"), 10),
    "phonemes": lambda: PhonemeTokenizer.build(["a tʃ"]),
    "funasr": lambda: PieceTokenizer.build(["你好"], Normalizer()),
}
RUSSIAN = ["Кто-то там, да?"] * 19 + ["that's it"]


def save_model(folder, tokenizer, family=TOY, config=None):
    bundle = Bundle(family, config or ToyConfig(), tokenizer, {})
    replace(bundle, parameters=bundle.structure().initialize(0)).save(folder)
    return f"init={folder}"


@pytest.fixture
def with_texts(toy, tmp_path):
    """Gives the training rows these texts in turn, and returns the toy's command."""

    def command(*texts):
        path = tmp_path / "data/train.jsonl"
        rows = map(json.loads, path.read_text().splitlines())
        lines = (json.dumps(row | {"text": texts[n % len(texts)]}) + "\n" for n, row in enumerate(rows))
        path.write_text("".join(lines))
        return [*map(str, toy), "train.steps=4"]

    return command


def suggested(command):
    result = run(*command)
    assert result.status == 1, result.err
    program, *pasted = shlex.split(re.search("run `(.*?)`", result.err.splitlines()[-1])[1])
    assert [program, *pasted[: len(command)]] == ["jaxspeech", *command]
    return pasted


@pytest.mark.parametrize(
    ("vocabulary", "text", "given", "added"),
    [
        ("characters", "Кто-то, да?", [], "kind=characters"),
        ("characters", "¿Qué año?", [], "kind=characters"),
        ("characters", "Go, x-ray!", [], "punctuation=remove"),
        ("characters", "Go, left!", ["tokenizer.punctuation=keep"], "add_tokens=1"),
        ("characters", "Go 21.", [], "add_tokens=1 punctuation=remove"),
        ("lower", "A cab", [], "case=lower"),
        ("punctuating", "Abc; b.", [], "add_tokens=1"),
        ("subwords", "мир", [], "add_tokens=256"),
        ("sentencepiece", "Кто-то, да?", [], "add_tokens=256 punctuation=in_words"),
        ("phonemes", "a tʃ A:", [], "add_tokens=1"),
        ("phonemes", "Go on.", [], "kind=characters"),
        ("funasr", "你好。", [], "punctuation=remove"),
        ("funasr", "你们好。", [], "kind=chinese"),
        ("funasr", "кто там?", [], "kind=sentencepiece punctuation=in_words"),
    ],
)
def test_the_suggested_line_works_when_pasted(with_texts, tmp_path, vocabulary, text, given, added):
    command = [*with_texts(text), save_model(tmp_path / "base", VOCABULARIES[vocabulary]()), *given]
    pasted = suggested(command)
    assert pasted[len(command) :] == [f"tokenizer.{setting}" for setting in added.split()]
    assert not started(pasted)[0].unknown(text)


def test_python_gets_the_settings_as_a_dictionary(with_texts, tmp_path):
    _, config, *overrides = [*with_texts("мир"), save_model(tmp_path / "base", ENGLISH)]
    with pytest.raises(InputError, match=r"pass `settings=\{.*'tokenizer.kind': 'characters'\}`"):
        jaxspeech.train(config, settings=dict(each.split("=") for each in overrides))


def test_the_packaged_config_is_the_suggested_line():
    added = [
        "tokenizer.kind=characters",
        "optimizer.learning_rate=0.0002",
        "output=runs/wav2vec2_new_language",
    ]
    assert read_config("wav2vec2_new_language").config() == read_config("wav2vec2_finetune", added).config()


def test_no_line_is_suggested_if_none_would_work(with_texts, tmp_path):
    result = run(*with_texts("a|b"), save_model(tmp_path / "base", ENGLISH))
    assert "mend those rows" in result.err and "`" not in result.err


@pytest.mark.long
@pytest.mark.parametrize(
    ("config", "family", "vocabulary", "added"),
    [
        ("wav2vec2_finetune", "wav2vec2", "characters", "optimizer.learning_rate=0.0002"),
        ("wav2vec2_lora", "wav2vec2", "characters", "tokenizer.kind=characters"),
        ("parakeet_finetune", "transducer", "subwords", "tokenizer.add_tokens=256"),
        ("parakeet_lora", "transducer", "subwords", "tokenizer.add_tokens=256"),
        ("paraformer_large_finetune", "paraformer", "funasr", "tokenizer.punctuation=in_words"),
        ("whisper_finetune", "whisper", None, None),
    ],
)
def test_each_family_learns_from_the_pasted_line(with_texts, tmp_path, config, family, vocabulary, added):
    if vocabulary:
        tiny = FAMILIES[family]
        init = save_model(tmp_path / "base", VOCABULARIES[vocabulary](), tiny, tiny.examples[0])
    else:  # Whisper's bytes spell any text.
        write_whisper(tmp_path)
        init = f"init={tmp_path / 'openai/whisper-base'}"
    small = ["train.steps=60", "data.buckets=1", "data.batch_utterances=4", "optimizer.warmup_steps=1"]
    command = ["train", config, *with_texts("Да, мир!")[2:], init, *small, "summaries.preset=none"]
    if added:
        command = suggested(command)
        assert command[-1] == added
    result = run(*command)
    assert result.status == 0, result.err
    losses = column(tmp_path / "run")
    assert np.mean(losses[-10:]) < np.mean(losses[:10])


def english_head(tmp_path, texts, tokenizer, **options):
    """Returns the head for `tokenizer`, made from one in which each token fires on a feature of its own."""
    bundle = Bundle(TOY, ToyConfig(), ENGLISH, {})
    parameters = bundle.structure().initialize(0)
    parameters["head.kernel"] = 10 * np.eye(64, len(ENGLISH), dtype=np.float32)
    replace(bundle, parameters=parameters).save(tmp_path / "base")
    start = find_start(config := Config(init=str(tmp_path / "base")))
    structure = Bundle(TOY, ToyConfig(), tokenizer, {}).structure()
    rows = [SimpleNamespace(text=text) for text in texts]
    return first_parameters(structure, start, tokenizer, rows, config, **options)


@pytest.mark.parametrize(("by_text", "written"), [(False, "tata tat"), (True, "тата тат")])
def test_one_latin_row_does_not_make_a_russian_model_write_latin(toy, tmp_path, by_text, written):
    texts = ["тата там так"] * 50 + ["that"]
    tokenizer = CharacterTokenizer.build(texts, Normalizer())
    head = english_head(tmp_path, texts, tokenizer, rows_by_text=by_text)
    logits = np.eye(64)[ENGLISH.encode("TATA TAT")] @ head["head.kernel"] + head["head.bias"]
    assert tokenizer.decode(logits.argmax(-1)) == written


def test_tokens_that_share_a_row_divide_it_by_their_counts(toy, tmp_path):
    tokenizer = CharacterTokenizer.build(texts := ["eeé"] * 100, Normalizer())
    head = english_head(tmp_path, texts, tokenizer)
    np.testing.assert_array_equal(head["head.kernel"][:, 2], head["head.kernel"][:, 3])
    np.testing.assert_allclose(np.exp(head["head.bias"]), [1, 1, 2 / 3, 1 / 3], atol=1e-3)


@pytest.mark.parametrize(
    ("texts", "kept"),
    [
        (["你好世界"] * 1000 + ["it's ok"], {"<pad>"}),
        (["кто там ok"] * 9, {"<pad>", "|", "o", "k"}),
        (["a cab"] * 1000 + ["q's"], {"<pad>", "|", *"abcq's"}),
    ],
)
def test_a_rare_token_loses_its_row_only_in_another_script(texts, kept):
    new = CharacterTokenizer.build(texts, Normalizer())
    plan = helpful_rows(ENGLISH, new, map(new.encode, texts))
    assert set(np.array(new.tokens)[(plan.sources >= 0) & ~plan.borrowed]) == kept


def test_stray_subwords_lose_their_rows_too():
    old, texts = from_nemo(nemo_model()), ["кто там"] * 100 + ["a cab"]
    new = SentencePieceTokenizer.build(texts, Normalizer(), 30)
    plan = helpful_rows(old, new, map(new.encode, texts))
    assert plan.withheld.any() and (plan.sources[new.encode("cab")[1:]] < 0).all()


@pytest.mark.parametrize("older", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_lora_run_rebuilds_its_frozen_rows_as_it_began(with_texts, tmp_path, monkeypatch, older):
    command = [*with_texts(*RUSSIAN), save_model(tmp_path / "base", ENGLISH), "tokenizer.kind=characters"]
    command += ["lora.rank=2", "lora.targets=[layer]", "train.freeze=[head]", "train.keep_every=2"]
    with monkeypatch.context() as patch:
        if older:
            patch.setattr(SpeechSetup, "_rows_by_text", False)
            patch.setattr("jaxspeech.training.speech.labelling.with_spoken_text", lambda config, _: config)
        assert run(*command).status == 0
    if older:
        record = json.loads((path := tmp_path / "run/run.json").read_text())
        del record["rows_by_text"]
        path.write_text(json.dumps(record))
    whole = (saved := tmp_path / "run/model/adapter.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    assert "resuming at step 2" in run(*command).err
    assert saved.read_bytes() == whole


@pytest.mark.parametrize(
    ("text", "given", "rules"),
    [
        ("Да, мир!", {}, ("lower", "in_words")),
        ("Да, мир!", {"case": "keep"}, ("keep", "in_words")),
        ("Да, мир!", {"case": "upper", "punctuation": "keep"}, ("upper", "keep")),
        ("Да, мир!", {"kind": "sentencepiece"}, ("auto", "auto")),
        ("A: a", {"kind": "phonemes"}, ("auto", "auto")),
        ("你好。", {"kind": "chinese"}, ("auto", "in_words")),
        ("IT'S AN X-RAY STRAßE", {}, ("auto", "auto")),
    ],
)
def test_auto_rules_change_only_what_is_unset_and_present(text, given, rules):
    settled = with_spoken_text(TokenizerConfig(**given), [text])
    assert (settled.case, settled.punctuation) == rules


def test_a_new_vocabulary_is_announced_with_its_rules_and_its_odd_rows(with_texts, caplog):
    caplog.set_level("INFO", "jaxspeech")
    started(with_texts(*RUSSIAN[:18], "да 25", "ok"))
    assert "to learn it as written, set tokenizer.case=keep tokenizer.punctuation=keep" in caplog.text
    assert "has 13 tokens, with 11 characters: - 2 5 k o а д к м о т" in caplog.text
    assert "train.jsonl:19: digits (2 5)" in caplog.text
    assert "train.jsonl:20: Latin letters (k o) in a text in Cyrillic" in caplog.text


def report(texts, caplog):
    caplog.set_level("INFO", "jaxspeech")
    rows = [Utterance(None, "", text, 1, None, Path("a.csv"), n) for n, text in enumerate(texts, 1)]
    tokenizer = CharacterTokenizer.build(texts, Normalizer())
    vocabulary_report.report_vocabulary(tokenizer, encode_examples(rows, tokenizer, 1)[0], "tokens.json")
    return caplog.messages


def test_rare_characters_are_named_with_their_rows(caplog, monkeypatch):
    monkeypatch.setattr(vocabulary_report, "_ROWS_AT_ONCE", 7)
    texts = ["\u200bмир", *["мир и дом"] * 1000, "", "мир\u200b", *["дом 1"] * 5]
    assert [line.partition("; ")[0] for line in report(texts, caplog)] == [
        "the vocabulary has 9 tokens, with 7 characters: 1 д и м о р \\u200b",
        "a.csv:1004: digits (1), also in a.csv:1005, a.csv:1006 and 2 more",
        "a.csv:1: the rare character \\u200b (ZERO WIDTH SPACE), seen 2 times, also in a.csv:1003",
    ]


def test_thousands_of_characters_take_a_few_lines_that_name_the_file(caplog):
    lines = report([f"的的{chr(0x4E00 + number)}" for number in range(3000)], caplog)
    assert "tokens.json" in lines[0] and len(lines) == 7 and max(map(len, lines)) < 250
