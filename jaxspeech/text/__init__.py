"""Normalisation, tokenisers and scoring."""

# Of an n-gram. It stands here so that `jaxspeech --help` imports no NumPy.
HIGHEST_ORDER = 6
