"""The decisions that every model shares: padding, averaging, randomness and precision."""
