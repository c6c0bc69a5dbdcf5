"""Small SentencePiece models, laid out as Parakeet's are."""

import io
from functools import cache

import sentencepiece

TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "In 1990, the 1st of them was there, and then another.",
    "A bad cab, Be calm? Größe and the other brother.",
] * 3


@cache
def nemo_model(algorithm="bpe", lower=False, byte_fallback=False):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text.lower() if lower else text for text in TEXTS]),
        model_writer=model,
        model_type=algorithm,
        vocab_size=100 + 256 * byte_fallback,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=byte_fallback,
        user_defined_symbols=["<|nospeech|>", "<pad>", "[noise]", *"0123456789"],
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()
