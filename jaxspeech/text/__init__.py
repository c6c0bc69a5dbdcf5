"""Normalisation, tokenisers and scoring."""
