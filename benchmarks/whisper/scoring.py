"""Error rates for texts that spell letters and say numbers, as AN4's do."""

from jaxspeech.text.published_rules import published_normalizer
from jaxspeech.text.scoring import score


def error_rates(references, hypotheses):
    """Whisper writes "A B" as "AB" or "A-B" at whim, so the CER without spaces is the steadier figure."""
    english = published_normalizer("english")
    words = [list(map(english, texts)) for texts in (references, hypotheses)]
    letters = [["".join(filter(str.isalnum, text)) for text in texts] for texts in words]
    return f"WER {score(*words).wer:.2f}%, CER without spaces {score(*letters).cer:.2f}%"
