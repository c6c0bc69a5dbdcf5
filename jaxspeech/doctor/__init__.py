"""Checks jaxspeech's promise on the hardware at hand, with random weights and no download."""
