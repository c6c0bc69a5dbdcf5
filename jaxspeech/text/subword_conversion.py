"""Converts SentencePiece models and vocabularies of characters to what a `tokenizer.json` holds."""

import base64
from dataclasses import replace
from typing import Any

from jaxspeech.core.errors import InputError, first_line
from jaxspeech.text.characters import CharacterTokenizer
from jaxspeech.text.subwords import SentencePieceTokenizer
from jaxspeech.text.tokenizer_json import WORD_START, JsonTokenizer, Subwords
from jaxspeech.text.vocabulary import Tokenizer


def as_json_tokenizer(tokenizer: Tokenizer) -> JsonTokenizer:
    """Returns a tokeniser with the same ids. One made from characters also puts a gap before a text."""
    if isinstance(tokenizer, JsonTokenizer):
        return tokenizer
    if isinstance(tokenizer, SentencePieceTokenizer):
        return JsonTokenizer.build(from_sentencepiece(tokenizer.model), tokenizer.blank, tokenizer.normalizer)
    if not isinstance(tokenizer, CharacterTokenizer) or WORD_START in tokenizer.tokens:
        raise InputError(
            f"a tokenizer.json cannot hold these tokens, of the kind {tokenizer.kind}; "
            "train with tokenizer.kind=sentencepiece"
        )
    tokens = [WORD_START if token == tokenizer.delimiter else token for token in tokenizer.tokens]
    control = frozenset(token for number, token in enumerate(tokens) if not tokenizer.spelling(number))
    return JsonTokenizer.build(Subwords(tokens, control), tokenizer.blank, tokenizer.normalizer)


def from_sentencepiece(model: bytes) -> Subwords:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    schema: Any = sentencepiece_model_pb2  # Its classes are made on import, where mypy cannot see them.

    try:
        proto = schema.ModelProto.FromString(model)
    except DecodeError as error:
        raise InputError(f"not a SentencePiece model: {first_line(error)}") from error
    trainer, kinds = proto.trainer_spec, schema.ModelProto.SentencePiece
    if not proto.pieces or not all(piece.piece and isinstance(piece.piece, str) for piece in proto.pieces):
        raise InputError("not a SentencePiece model: it has no pieces, or one that is not text")
    if trainer.model_type == trainer.WORD or trainer.treat_whitespace_as_suffix:
        raise InputError("a SentencePiece model of whole words, or one that marks word ends, is unsupported")

    def named(*wanted: int) -> frozenset[str]:
        return frozenset(piece.piece for piece in proto.pieces if piece.type in wanted)

    scores = {piece.piece: piece.score for piece in proto.pieces}
    table = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
    subwords = Subwords(
        [piece.piece for piece in proto.pieces],
        named(kinds.UNKNOWN, kinds.CONTROL, kinds.UNUSED),
        min(named(kinds.UNKNOWN), default=None),
        symbols=named(kinds.USER_DEFINED),
        rules={"type": "Precompiled", "precompiled_charsmap": table} if table else None,
    )
    if trainer.model_type == trainer.UNIGRAM:
        return replace(subwords, scores=scores)
    # SentencePiece's BPE joins whichever neighbours give the piece with the best score.
    pieces = named(kinds.NORMAL)
    ranked = sorted(pieces, key=lambda piece: (-scores[piece], piece))
    halves = ((piece[:cut], piece[cut:]) for piece in ranked for cut in range(1, len(piece)))
    return replace(subwords, merges=list(filter(pieces.issuperset, halves)))
