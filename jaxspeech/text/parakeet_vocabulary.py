"""Reads Parakeet's vocabulary from transformers' or NeMo's files, and writes transformers'."""

import re
from dataclasses import replace
from pathlib import Path

from jaxspeech.core.errors import InputError, located
from jaxspeech.io.files import write_atomic, write_json
from jaxspeech.io.text_files import read_text
from jaxspeech.text.subword_conversion import as_json_tokenizer, from_sentencepiece
from jaxspeech.text.tokenizer_json import DEFINITION_FILE, JsonTokenizer, Subwords
from jaxspeech.text.vocabulary import Tokenizer

_PAD, _BLANK = "<pad>", "<blank>"
# The released files mark most of these as ordinary symbols.
_CONTROL = re.compile(rf"<\|.+\|>|{_PAD}|{_BLANK}")


def from_transformers(folder: Path, size: int, blank: int) -> Tokenizer:
    """Reads the `tokenizer.json` of a model with `size` tokens. The file may lack a blank that comes last."""
    text = read_text(path := folder / DEFINITION_FILE)
    with located(path):
        subwords = _with_control(Subwords.parse(text))
        if blank == len(subwords.tokens) == size - 1:
            subwords = _with_blank(subwords)
        # A pad token may follow the model's own.
        if len(subwords.tokens) < size or not subwords.control.issuperset(subwords.tokens[size:]):
            raise InputError(f"has {len(subwords.tokens)} tokens, but the model has {size}")
        if not 0 <= blank < size or subwords.tokens[blank] not in subwords.control:
            raise InputError(f"the model's blank is id {blank}, which is not a special token here")
        return JsonTokenizer.build(replace(subwords, tokens=subwords.tokens[:size]), blank)


def from_nemo(model: bytes) -> Tokenizer:
    """Reads a SentencePiece model, and appends the blank as the last id."""
    subwords = _with_blank(_with_control(from_sentencepiece(model)))
    return JsonTokenizer.build(subwords, len(subwords.tokens) - 1)


def save_for_transformers(tokenizer: Tokenizer, folder: Path, ctc: bool) -> None:
    """Writes the files of a `ParakeetTokenizer` with the same ids.

    Its pad token is the blank, unless the model is a transducer whose vocabulary has a `<pad>` besides.
    """
    subwords, own = as_json_tokenizer(tokenizer).subwords, tokenizer.tokens[tokenizer.blank]
    # The processor takes a model for a transducer if, and only if, it has a token named <blank>.
    blank = _PAD if ctc else _BLANK
    subwords = subwords.renamed({name: _unused(name, subwords) for name in (blank, _BLANK)} | {own: blank})
    settings = {
        "tokenizer_class": "ParakeetTokenizer",
        "processor_class": "ParakeetProcessor",
        "clean_up_tokenization_spaces": False,
        "pad_token": _PAD if _PAD in subwords.tokens else blank,
        "unk_token": subwords.unknown,
    }
    write_atomic(folder / DEFINITION_FILE, subwords.definition())
    write_json(folder / "tokenizer_config.json", settings)


def _with_control(subwords: Subwords) -> Subwords:
    control = subwords.control.union(filter(_CONTROL.fullmatch, subwords.tokens))
    return replace(subwords, control=control, symbols=subwords.symbols - control)


def _with_blank(subwords: Subwords) -> Subwords:
    blank = _unused(_BLANK, subwords)
    return replace(subwords, tokens=[*subwords.tokens, blank], control=subwords.control | {blank})


def _unused(name: str, subwords: Subwords) -> str:
    return _unused(f"<{name}>", subwords) if name in subwords.tokens else name
